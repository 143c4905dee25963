# Headrace apart: `docker compose up --build`, then open the link in `docker compose logs web`.
# More workers: `docker compose up --scale worker=3`.

x-headrace: &headrace
  build: .
  restart: unless-stopped
  stop_grace_period: 15s
  entrypoint:
    - sh
    - -c
    - >-
      HEADRACE_DATABASE_URL="postgresql://headrace:$$(cat /secrets/postgres)@postgres/headrace"
      HEADRACE_BROKER_URL="redis://:$$(cat /secrets/redis)@redis/0"
      HEADRACE_SECRET_KEYS="$$(cat /secrets/headrace)"
      exec headrace "$$@"
    - headrace
  environment:
    HEADRACE_URL: ${HEADRACE_URL:-http://localhost:8000}
  volumes:
    - data:/data
    - secrets:/secrets:ro
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  # Healthy when the web process answers, and has heard from a worker and from the scheduler.
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://web:8000/health')"]
    interval: 15s
    start_period: 60s

services:
  web:
    <<: *headrace
    command: [web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *headrace
    command: [worker]

  scheduler:
    <<: *headrace
    command: [scheduler]

  # Writes each secret once. Back this volume up: the stored credentials open with nothing else.
  secrets:
    image: postgres:17
    entrypoint:
      - sh
      - -ec
      - >-
        for name in postgres redis headrace; do
        [ -s /secrets/$$name ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >/secrets/$$name;
        done
    volumes: ["secrets:/secrets"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: headrace
      POSTGRES_PASSWORD_FILE: /secrets/postgres
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, headrace]
      interval: 5s

  # It keeps nothing: the control database is the queue, and lost messages are sent again.
  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$(cat /secrets/redis)"']
    volumes: ["secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH="$$(cat /secrets/redis)" redis-cli ping | grep -q PONG']
      interval: 5s

volumes:
  data:
  postgres:
  secrets:
