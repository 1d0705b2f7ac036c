ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN { command -v python3 && test -e /usr/share/zoneinfo/UTC; } >/dev/null 2>&1 \
 || { apt-get update && apt-get install -y --no-install-recommends python3 tzdata ca-certificates \
   && rm -rf /var/lib/apt/lists/*; }
RUN test -e /usr/share/fonts/truetype/wqy \
 || { apt-get update && apt-get install -y --no-install-recommends fonts-wqy-microhei \
   && rm -rf /var/lib/apt/lists/*; }
RUN python3 -c 'import IPython, cloudpickle, jinja2, matplotlib, openpyxl, pandas, pydantic, uv' 2>/dev/null \
 || { apt-get update && apt-get install -y --no-install-recommends python3-pip \
   && python3 -m pip install --no-cache-dir --break-system-packages \
        cloudpickle ipython jinja2 matplotlib openpyxl pandas pydantic uv; }
