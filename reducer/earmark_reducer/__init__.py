"""The ledger, and the hosts that run it on RocksDB and Kafka."""
