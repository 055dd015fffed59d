# Tranche on one host, behind a proxy of yours that speaks TLS. docs/admin/install.md says what to put in .env.
name: tranche

x-tranche: &tranche
  image: tranche:local
  pull_policy: never
  env_file: .env
  environment:
    TRANCHE_PUBLIC_URL: ${TRANCHE_PUBLIC_URL:?set it in .env, such as https://tranche.example.org}
    TRANCHE_LOG_FORMAT: ${TRANCHE_LOG_FORMAT:-json}
    TRANCHE_LOG_REQUESTS: ${TRANCHE_LOG_REQUESTS:-on}
    # The passwords are not in the addresses, so they may hold any character.
    DATABASE_URL: postgresql://tranche@postgres/tranche
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it in .env}
    REDIS_URL: redis://redis
    TRANCHE_REDIS_PASSWORD: &redis-password ${REDIS_PASSWORD:?set it in .env}
  volumes:
    - data:/var/lib/tranche
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local
    options: {max-size: 50m, max-file: "10"}

x-service: &service
  <<: *tranche
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-check: &check
  interval: 30s
  timeout: 20s
  start_period: 60s

services:
  postgres:
    image: postgres:17
    # Each of the web's 64 threads keeps a connection.
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: tranche
      POSTGRES_DB: tranche
      POSTGRES_PASSWORD: *postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256m
    healthcheck:
      # Over TCP, because the server that runs while the database is first made listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tranche]
      interval: 5s
      start_period: 60s
    restart: unless-stopped
    logging: *logging

  redis:
    image: redis:7
    # It keeps nothing: a message is only a trigger, and may be lost.
    command: [redis-server, --save, "", --requirepass, *redis-password]
    environment:
      REDISCLI_AUTH: *redis-password
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
    restart: unless-stopped
    logging: *logging

  migrate:
    <<: *tranche
    build: .
    pull_policy: build
    command: [tranche, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *service
    command: [tranche, service, web, --host=0.0.0.0, --port=8000, --processes=4]
    ports:
      - ${TRANCHE_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      <<: *check
      test: [CMD, tranche, health, web, --port=8000]

  scheduling:
    <<: *service
    command: [tranche, service, scheduling, --processes=3]
    healthcheck:
      <<: *check
      test: [CMD, tranche, health, scheduling]

  background:
    <<: *service
    command: [tranche, service, background]
    healthcheck:
      <<: *check
      test: [CMD, tranche, health, background]

  slow:
    <<: *service
    command: [tranche, service, slow]
    healthcheck:
      <<: *check
      test: [CMD, tranche, health, slow]

  beat:
    <<: *service
    command: [tranche, service, beat]
    healthcheck:
      <<: *check
      test: [CMD, tranche, health, beat]

volumes:
  postgres:
  data:
