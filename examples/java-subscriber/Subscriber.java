import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.util.Utf8;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints every settlement, correction and adjustment. All that it has of Earmark is the folder of .avsc files. */
public class Subscriber {
    public static void main(String[] args) throws IOException {
        if (args.length != 1) {
            System.err.println("Give the folder of Earmark's .avsc files.");
            System.exit(2);
        }
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        var decoder = decoder(Path.of(args[0]));
        var url = System.getenv().getOrDefault("EARMARK_URL", "kafka://localhost:9092");
        var prefix = System.getenv().getOrDefault("EARMARK_PREFIX", "earmark.");
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", url.replace("kafka://", ""),
                "group.id", prefix + "subscriber.java",
                "isolation.level", "read_committed", // The default would show charges that were rolled back.
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "allow.auto.create.topics", false);

        var stopping = new AtomicBoolean();
        var closed = new CompletableFuture<Void>();
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            // On Ctrl-C, end the batch and leave the group, so that the next run need not wait for this one.
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                stopping.set(true);
                closed.join();
            }));
            consumer.subscribe(List.of(prefix + "settled", prefix + "settled-conservatively"));
            while (!stopping.get()) {
                readBatch(consumer, decoder);
            }
        } finally {
            closed.complete(null);
        }
    }

    /** Avro works out each schema's fingerprint, and picks the one that a value's first ten bytes name. */
    static BinaryMessageDecoder<GenericRecord> decoder(Path folder) throws IOException {
        var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), null);
        try (var files = Files.walk(folder)) {
            for (var file : files.filter(path -> path.toString().endsWith(".avsc")).toList()) {
                // A parser each, because the files repeat the types that they share.
                decoder.addSchema(new Schema.Parser().parse(file.toFile()));
            }
        }
        return decoder;
    }

    /** The last record's number is saved with the offset, so a gap shows even across a restart. */
    static void readBatch(Consumer<byte[], byte[]> consumer, BinaryMessageDecoder<GenericRecord> decoder)
            throws IOException {
        var batch = consumer.poll(Duration.ofSeconds(1));
        for (var partition : batch.partitions()) {
            var position = consumer.committed(Set.of(partition)).get(partition);
            for (var record : batch.records(partition)) {
                var number = new String(record.headers().lastHeader("seq").value(), UTF_8);
                var last = position == null ? "" : position.metadata();
                if (!last.isEmpty() && Long.parseLong(number) != Long.parseLong(last) + 1) {
                    throw new IllegalStateException("%s skips from record %s to %s. Fill the gap from the ledger topic."
                            .formatted(partition, last, number));
                }
                handle(decoder.decode(record.value()));
                position = new OffsetAndMetadata(record.offset() + 1, number);
            }
            consumer.commitSync(Map.of(partition, position));
        }
    }

    /** An event can come twice after a crash, so store it by its id. */
    static void handle(GenericRecord event) {
        var nanos = (Long) ((Map<?, ?>) event.get("actual")).get(new Utf8("MONEY"));
        var money = BigDecimal.valueOf(nanos == null ? 0 : nanos, 9);
        var line = Map.of(
                "id", event.get("id"),
                "type", event.getSchema().getName(),
                "node_id", event.get("node_id"),
                "money", money.toPlainString(),
                "currency", event.get("currency"));
        System.out.writeBytes((GenericData.get().toString(new TreeMap<>(line)) + "\n").getBytes(UTF_8));
    }
}
