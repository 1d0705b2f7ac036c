# Two replicas behind HAProxy, sharing Postgres. docs/guides/deployment.md has the steps.
name: toolcell

services:
  haproxy:
    image: haproxy:2.6
    environment:
      REPLICAS_NAME: toolcell
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      # Set CERTIFICATE before you publish this to other machines.
      - 127.0.0.1:50051:50051
    cap_drop: [ALL]
    restart: unless-stopped
    depends_on:
      toolcell:
        condition: service_healthy

  toolcell:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    deploy:
      replicas: 2
    environment:
      TOOLCELL_DATABASE: postgresql://toolcell@postgres/toolcell
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
      TOOLCELL_TOOLS: /etc/toolcell/tools
    secrets:
      - source: tokens
        target: /etc/toolcell/tokens.toml
    volumes:
      - ${TOOLS:-../examples/tools}:/etc/toolcell/tools:ro
      # Shared, so that every replica has the same packages and saved sessions.
      - packages:/var/lib/toolcell
    read_only: true
    tmpfs:
      - /tmp:exec
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    # Long enough for running calls to end, and sessions to be saved.
    stop_grace_period: 160s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: toolcell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes:
      - registry:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=toolcell]
      interval: 2s
      retries: 30
    restart: unless-stopped

secrets:
  tokens:
    file: ./tokens.toml

volumes:
  packages:
  registry:
