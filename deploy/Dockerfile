# The server, with all seven languages. From the repository's root:
#   docker build -f deploy/Dockerfile -t toolcell .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# A compiler is here for gems with native extensions.
RUN { python3 -V && php --ri mbstring && php --ri curl && composer -V && ruby -v && make -v \
      && php --ri dom && php --ri sqlite3 && jq -V && curl -V \
      && ls /usr/share/zoneinfo/UTC /usr/share/fonts/truetype/wqy; } >/dev/null 2>&1 \
 || { apt-get update && apt-get install -y --no-install-recommends \
        python3 libseccomp2 php-cli php-curl php-mbstring php-xml php-sqlite3 php-pgsql composer \
        unzip ruby ruby-dev gcc libc6-dev make jq curl tzdata ca-certificates fonts-wqy-microhei \
   && rm -rf /var/lib/apt/lists/*; }

FROM system AS build
RUN command -v uv >/dev/null \
 || { apt-get update && apt-get install -y --no-install-recommends python3-pip \
   && python3 -m pip install --no-cache-dir --break-system-packages uv; }
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sdk sdk
COPY executor_server executor_server
COPY runtimes runtimes
# More Python packages, which all code can import, with spaces between them.
ARG PACKAGES=""
RUN uv venv --python /usr/bin/python3 /opt/toolcell \
 && uv pip install --python /opt/toolcell --no-cache --compile-bytecode \
      --constraint constraints.txt '.[server,data,postgres,s3]' $PACKAGES \
 && chmod -R a+rX /opt/toolcell

FROM system
COPY --from=build /opt/toolcell /opt/toolcell
RUN useradd --uid 10001 --home-dir /var/lib/toolcell --create-home toolcell
USER 10001:10001
WORKDIR /var/lib/toolcell
ENV PATH=/opt/toolcell/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    TOOLCELL_BACKEND=confined \
    TOOLCELL_LISTEN=0.0.0.0:50051 \
    TOOLCELL_HTTP=0.0.0.0:8080
EXPOSE 50051 8080
# With TLS on, the server refuses the first of these.
HEALTHCHECK --interval=5s --start-period=60s \
  CMD curl -fs --noproxy '*' http://127.0.0.1:8080/readyz || curl -fsk --noproxy '*' https://127.0.0.1:8080/readyz
ENTRYPOINT ["toolcell"]
CMD ["serve", "--tokens=/etc/toolcell/tokens.toml"]
