# A shared Prefect server on PostgreSQL, one worker, and the results. See docs/operations.md.
#
#   POSTGRES_PASSWORD   letters and digits: it goes into a URL
#   PREFECT_AUTH        NAME:PASSWORD, for the UI and the API
#   REPORTS_AUTH        NAME:PASSWORD, for the results. By default the same as PREFECT_AUTH
#   REPORTS_URL         where colleagues reach the results, such as https://abtrial.example.org
#   REPORTS_BIND        the address that they are published on. By default 127.0.0.1
#   NIGHTLY             a cron schedule in UTC, such as "0 2 * * *". It can also be set in the UI
#   PROJECT             the host folder that holds the experiment, its seeds and its rubric
#   EXPERIMENT          the experiment's path within that folder

x-abtrial: &abtrial
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
  PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 30

  server:
    <<: *abtrial
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      <<: *no-telemetry
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_AUTH:?give NAME:PASSWORD}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "300"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE: "300"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "1"
      PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE: "300"
      PREFECT_SERVER_SERVICES_EVENT_PERSISTER_READ_BATCH_SIZE: "300"
    ports:
      # The password travels in the clear. For other machines, put a TLS proxy in front.
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60

  worker:
    <<: *abtrial
    command:
      - sh
      - -ec
      # Deploying the nightly again would switch its schedule off, so that is done only once.
      - |
        prefect work-pool create abtrial --type process --overwrite
        deploy="prefect --no-prompt deploy --prefect-file prefect.yaml"
        $$deploy --name run --name resume --name rescore
        deployed=$$(prefect deployment ls --output json)
        echo "$$deployed" | grep -q '"name": *"nightly"' || $$deploy --name nightly
        if [ -n "$$NIGHTLY" ]; then
          prefect deployment schedule create abtrial-nightly/nightly --cron "$$NIGHTLY" --replace -y
        fi
        python -m abtrial.flows.orphans
        exec prefect worker start --pool abtrial
    environment:
      <<: *no-telemetry
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_AUTH}
      ABTRIAL_DATA: /data
      ABTRIAL_EXPERIMENT: /project/${EXPERIMENT:?give the experiment's path within PROJECT}
      ABTRIAL_REPORTS_URL: ${REPORTS_URL:-http://127.0.0.1:4201}
      NIGHTLY: ${NIGHTLY:-}
      # Left empty, each of these is read from its Secret block.
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      ABTRIAL_WEBHOOK_URL: ${ABTRIAL_WEBHOOK_URL:-}
    volumes:
      - data:/data
      - cache:/root/.cache
      - ${PROJECT:?give the folder that holds the experiment}:/project:ro
      # THIS MAKES THE WORKER ROOT ON THE HOST, and with it everyone who has PREFECT_AUTH or can
      # edit the experiment. Use a machine that does nothing else. Trials never get the socket.
      - /var/run/docker.sock:/var/run/docker.sock
    depends_on:
      server: {condition: service_healthy}

  results:
    <<: *abtrial
    command: [abtrial, serve, --results-only, --host, 0.0.0.0]
    environment:
      ABTRIAL_DATA: /data
      ABTRIAL_REPORTS_AUTH: ${REPORTS_AUTH:-${PREFECT_AUTH}}
    volumes:
      - data:/data:ro
    ports:
      - ${REPORTS_BIND:-127.0.0.1}:4201:4201

volumes:
  postgres:
  data:
  cache:
