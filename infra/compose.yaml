# One machine, every part in its own container. docs/deployment.md says how to start it.
name: handoff

x-handoff: &handoff
  build: { context: .., dockerfile: infra/Dockerfile }
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    HANDOFF_CONFIG: /etc/handoff.json
    HANDOFF_DATABASE_URL: postgres://handoff:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/handoff
    HANDOFF_REDIS_URL: redis://:${VALKEY_PASSWORD:?set it to letters and digits}@valkey
    HANDOFF_STORE_URL: s3://handoff/store
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: handoff
    AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it to at least 8 characters}
    DAYTONA_API_KEY: ${DAYTONA_API_KEY:-}
  configs: [{ source: handoff, target: /etc/handoff.json }]
  depends_on:
    postgres: { condition: service_healthy }
    valkey: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:8080/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
    interval: 10s
    start_period: 30s

x-worker: &worker
  <<: *handoff
  command: [worker, --host, 0.0.0.0, --metrics-port, "8080"]

# The release that the tests run. MinIO has left Docker Hub, and its images on Quay get no more updates.
x-minio: &minio ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}

services:
  api:
    <<: *handoff
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:${HANDOFF_PORT:-8080}:8080"]

  # Local sandboxes live in this container and its volume, and are found again by its host name.
  worker:
    <<: *worker
    hostname: handoff-worker
    volumes: ["sandboxes:/var/lib/handoff"]
    # Docker's defaults forbid the namespaces and the /proc mount that bubblewrap makes.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

  # For configs with no local environment: any number of these can share sandboxes that run elsewhere.
  more-workers:
    <<: *worker
    deploy: { replicas: "${MORE_WORKERS:-0}" }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: { POSTGRES_USER: handoff, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD}" }
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, handoff], interval: 2s, retries: 30 }

  # It only wakes workers, so it saves nothing.
  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, "", --requirepass, "${VALKEY_PASSWORD}"]
    environment: { REDISCLI_AUTH: "${VALKEY_PASSWORD}" }
    healthcheck: { test: [CMD, valkey-cli, ping], interval: 2s, retries: 30 }

  s3:
    image: *minio
    restart: unless-stopped
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: handoff
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["store:/data"]
    healthcheck: { test: [CMD, mc, ready, local], interval: 2s, retries: 30 }

  bucket:
    image: *minio
    entrypoint: [mc, mb, --ignore-existing, s3/handoff]
    environment: { MC_HOST_s3: "http://handoff:${S3_PASSWORD}@s3:9000" }
    depends_on:
      s3: { condition: service_healthy }

configs:
  handoff: { file: ./handoff.json }

volumes: { ledger: {}, store: {}, sandboxes: {} }
