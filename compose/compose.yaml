# A whole ledger on one machine, for trying Earmark out. It has one broker and no logins, so keep it on loopback.
name: earmark

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 2m

x-earmark: &earmark
  <<: *service
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true
  environment: &ledger
    EARMARK_URL: kafka://kafka:19092

x-reducer: &reducer
  <<: *earmark
  command: [earmark, run]
  environment:
    <<: *ledger
    EARMARK_STATE_DIR: /var/lib/earmark
    EARMARK_METRICS_HOST: 0.0.0.0
    EARMARK_METRICS_PORT: 9464
  depends_on:
    topics: { condition: service_completed_successfully }
  healthcheck:
    <<: *checks
    # Not through any proxy that Docker gives its containers.
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client as h, sys; c = h.HTTPConnection("127.0.0.1:9464");
        c.request("GET", "/readyz"); sys.exit(c.getresponse().status != 200)

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 30s
    environment:
      CLUSTER_ID: ZWFybWFyay1jb21wb3NlIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,STACK://0.0.0.0:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 6000
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *checks
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]

  topics:
    <<: *earmark
    restart: on-failure:3
    command: [earmark, topics, create, --partitions=4]
    depends_on:
      kafka: { condition: service_healthy }

  reducer-1:
    <<: *reducer
    volumes: ["reducer-1:/var/lib/earmark"]

  reducer-2:
    <<: *reducer
    volumes: ["reducer-2:/var/lib/earmark"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checks
      test: [CMD, env, http_proxy=, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards/json:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      # Anyone on this machine may look. Nobody can log in, so the default password opens nothing.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/earmark-budgets.json
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, env, http_proxy=, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  traffic:
    <<: *earmark
    profiles: [demo]
    command: [earmark-traffic]
    depends_on:
      reducer-1: { condition: service_healthy }
      reducer-2: { condition: service_healthy }

volumes:
  kafka:
  reducer-1:
  reducer-2:
  prometheus:
  grafana:
