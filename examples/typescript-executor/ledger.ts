// Sends JSON commands for one root budget, and finds their decisions.

import { randomBytes } from "node:crypto";
import kafkajs from "kafkajs";

export interface Command {
  type: string;
  [field: string]: unknown;
}

export interface Decision {
  code: string;
  message: string;
  execution?: string;
  token_hash?: string;
}

export type Ledger = Awaited<ReturnType<typeof connect>>;

export const randomId = () => randomBytes(16).toString("hex");

export async function connect(root: string, timeoutMs = 10_000) {
  const { EARMARK_URL = "kafka://localhost:9092", EARMARK_PREFIX: prefix = "earmark." } = process.env;
  const brokers = EARMARK_URL.replace("kafka://", "").split(",");
  const kafka = new kafkajs.Kafka({ brokers, logLevel: kafkajs.logLevel.ERROR });
  // Java's murmur2. LegacyPartitioner sends some roots to a partition that refuses them.
  const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;
  const topic = `${prefix}decisions`;

  // The end is fetched before anything is sent. "Latest" is looked up later, and could skip the first answer.
  const admin = kafka.admin();
  await admin.connect();
  const [{ partitions }] = (await admin.fetchTopicMetadata({ topics: [topic] })).topics;
  const ends = await admin.fetchTopicOffsets(topic);
  await admin.disconnect();
  const partition = createPartitioner()({ topic, partitionMetadata: partitions, message: { key: root, value: null } });
  const others = ends.map((end) => end.partition).filter((other) => other !== partition);

  // KafkaJS reads only in a group, so each process has its own. An uncommitted grant may yet be rolled back.
  const consumer = kafka.consumer({
    groupId: `${prefix}executor.${randomId()}`,
    readUncommitted: false,
    allowAutoTopicCreation: false,
    maxWaitTimeInMs: 100,
  });
  const waiting = new Map<string, (decision: Decision) => void>();
  await consumer.connect();
  await consumer.subscribe({ topics: [topic] });
  await consumer.run({
    autoCommit: false,
    // Other senders' decisions are here too, many in Avro: parse only those whose header is ours.
    eachMessage: async ({ message }) => waiting.get(`${message.headers?.id}`)?.(JSON.parse(`${message.value}`)),
  });
  consumer.pause([{ topic, partitions: others }]);
  consumer.seek({ topic, partition, offset: ends.find((end) => end.partition === partition)!.offset });

  const producer = kafka.producer({ createPartitioner, allowAutoTopicCreation: false });
  await producer.connect();

  /** Resolves once Kafka has the command. Commands are safe to repeat, and so are the producer's retries. */
  async function send(command: Command, id = randomId()): Promise<void> {
    const value = JSON.stringify({ ...command, id, root_id: root });
    await producer.send({ topic: `${prefix}attempts`, acks: -1, messages: [{ key: root, value }] });
  }

  /** Resolves with the ledger's decision. If it rejects, the command may still be applied. */
  function ask(command: Command): Promise<Decision> {
    const id = randomId();
    let timer: NodeJS.Timeout;
    return new Promise<Decision>((resolve, reject) => {
      timer = setTimeout(() => reject(new Error("The ledger did not answer. Is `earmark run` running?")), timeoutMs);
      waiting.set(id, resolve);
      send(command, id).catch(reject);
    }).finally(() => {
      clearTimeout(timer);
      waiting.delete(id);
    });
  }

  return { send, ask, close: () => Promise.all([producer.disconnect(), consumer.disconnect()]) };
}
