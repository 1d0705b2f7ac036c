ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN { php --ri ffi && php --ri mbstring && php --ri curl && php --ri simplexml && php --ri pdo_sqlite \
   && command -v composer; } >/dev/null 2>&1 \
 || { apt-get update && apt-get install -y --no-install-recommends php-cli php-curl php-mbstring php-xml \
        php-sqlite3 php-pgsql composer unzip tzdata ca-certificates \
   && rm -rf /var/lib/apt/lists/*; }
