ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN { command -v python3 && test -e /usr/share/zoneinfo/UTC; } >/dev/null 2>&1 \
 || { apt-get update && apt-get install -y --no-install-recommends python3 tzdata ca-certificates \
   && rm -rf /var/lib/apt/lists/*; }
RUN python3 -c 'import deno, py_mini_racer' 2>/dev/null \
 || { apt-get update && apt-get install -y --no-install-recommends python3-pip \
   && python3 -m pip install --no-cache-dir --break-system-packages deno mini-racer==0.14.1; }
