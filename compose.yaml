name: nextbar

x-image: &image
  image: nextbar:local
  pull_policy: never
  user: "${NEXTBAR_UID:-1000}"
  init: true

x-environment: &environment
  NEXTBAR_HOME: /data
  PREFECT_HOME: /data/prefect
  PREFECT_PASSWORD: ${PREFECT_PASSWORD:-}
  PREFECT_UI_URL: http://${LISTEN_ON:-127.0.0.1}:${PREFECT_PORT:-4200}
  DO_NOT_TRACK: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""

x-client: &client
  <<: *image
  entrypoint: [entrypoint.sh, nextbar]
  environment:
    <<: *environment
    PREFECT_API_URL: http://prefect:4200/api
    MLFLOW_TRACKING_URI: http://mlflow:5000
    NEXTBAR_MLFLOW_UI_URL: http://${LISTEN_ON:-127.0.0.1}:${MLFLOW_PORT:-5000}
    NEXTBAR_NOTIFY_URL: ${NEXTBAR_NOTIFY_URL:-}
    NEXTBAR_NOTIFY_ON: ${NEXTBAR_NOTIFY_ON:-}
    NEXTBAR_PING_URL: ${NEXTBAR_PING_URL:-}
  volumes: [data:/data, ./files:/files]
  working_dir: /files
  depends_on:
    prefect: {condition: service_healthy}
    mlflow: {condition: service_healthy}

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 180s

services:
  postgres:
    image: docker.io/library/postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: nextbar
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-nextbar}
    volumes:
      - postgres:/var/lib/postgresql/data
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql, mode: 0444}
    healthcheck:
      <<: *checks
      # Over TCP, which opens only once the databases have been created.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nextbar, --dbname=mlflow]

  prefect:
    <<: *image
    # Every other service depends on this one, directly or not, and uses the image that it builds.
    build: {context: ., dockerfile: docker/Dockerfile}
    restart: unless-stopped
    entrypoint: [entrypoint.sh, prefect]
    command: [server, start, --host=0.0.0.0, --port=4200]
    environment:
      <<: *environment
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://nextbar:${POSTGRES_PASSWORD:-nextbar}@postgres:5432/prefect
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://${LISTEN_ON:-127.0.0.1}:${PREFECT_PORT:-4200}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/cache/prefect-ui
    ports: ["${LISTEN_ON:-127.0.0.1}:${PREFECT_PORT:-4200}:4200"]
    volumes: [data:/data]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checks
      # Unlike /health, /ready queries the database.
      test: [CMD, python3, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://prefect:4200/api/ready')"]

  mlflow:
    <<: *image
    restart: unless-stopped
    entrypoint: [entrypoint.sh, mlflow]
    command:
      - server
      - --app-name=nextbar
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --artifacts-destination=/artifacts
      - --allowed-hosts=mlflow:5000,${LISTEN_ON:-127.0.0.1}:${MLFLOW_PORT:-5000},localhost:${MLFLOW_PORT:-5000}
    environment:
      <<: *environment
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://nextbar:${POSTGRES_PASSWORD:-nextbar}@postgres:5432/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["${LISTEN_ON:-127.0.0.1}:${MLFLOW_PORT:-5000}:5000"]
    volumes: [artifacts:/artifacts, data:/data]
    depends_on:
      postgres: {condition: service_healthy}
      prefect: {condition: service_healthy}  # it creates the password
    healthcheck:
      <<: *checks
      # Unlike /health, this passes the checks of the password and the Host header, and queries the database.
      test: [CMD, entrypoint.sh, python3, -c, "import os, httpx; httpx.get('http://mlflow:5000/api/2.0/mlflow/experiments/search?max_results=1', auth=tuple(os.environ['NEXTBAR_SERVER_PASSWORD'].split(':', 1))).raise_for_status()"]

  scheduler:
    <<: *client
    restart: unless-stopped
    stop_grace_period: 45s
    # The tickers are split only at spaces. Compose would split a line as a shell does, and end it at the & of M&M.NS.
    entrypoint: [entrypoint.sh, sh, -fc, 'tickers=$$1; shift; exec nextbar up $$tickers "$$@"', up]
    command: ["${TICKERS:-}", "--source=${SOURCE:-yahoo}", "--recipe=${RECIPE:-calibrated}", "--cron=${CRON:-}", "--name=${LIST_NAME:-}"]
    healthcheck:
      <<: *checks
      # The file's modification time is when the runner last polled Prefect.
      test: [CMD, python3, -c, "import os, time; assert time.time() - os.path.getmtime('/data/heartbeat') < 90"]

  nextbar:
    <<: *client
    profiles: [command]

# Written here, because Postgres could not read a mounted file that was cloned under a strict umask.
configs:
  databases:
    content: |
      CREATE DATABASE prefect;
      CREATE DATABASE mlflow;

volumes:
  postgres:
  data:
  artifacts:
