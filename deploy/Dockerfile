# One image for every service. Build it from the repository's root.
# BASE is any Debian image with Python 3.11 or 3.12.
ARG BASE=python:3.12-slim
FROM ${BASE}

# wget is for KubeRay's probes.
RUN missing=$(for name in redis-server tini wget; do command -v $name >/dev/null || echo $name; done) \
    && if [ -n "$missing" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $missing \
        && rm -rf /var/lib/apt/lists/*; \
    fi

# For a build with no network, put the wheels in deploy/wheels and set OFFLINE=1.
ARG OFFLINE=0
# A comma-separated choice of kuberay and wandb.
ARG EXTRAS=
ARG PIP="python3 -m pip install --no-cache-dir --break-system-packages -c /src/constraints.txt -f /wheels"
COPY deploy/wheels /wheels
COPY pyproject.toml constraints.txt /src/
# The dependencies come first, so that a change to the source does not install them again.
RUN python3 -c "import tomllib; \
print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    | PIP_NO_INDEX=${OFFLINE} ${PIP} -r /dev/stdin
COPY . /src
RUN PIP_NO_INDEX=${OFFLINE} ${PIP} "/src${EXTRAS:+[$EXTRAS]}" \
    && install /src/deploy/entrypoint /usr/local/bin/entrypoint \
    && useradd --uid 1000 --non-unique --home-dir /home/apex apex \
    && install -d -o 1000 /home/apex /work \
    && echo '{}' > /home/apex/ray_bootstrap_config.yaml

# Without that file in its home, a Ray head asks three cloud metadata addresses where it is.
ENV HOME=/home/apex USER=apex RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_worker_niceness=0 OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1
USER 1000
WORKDIR /work
CMD ["apex", "--help"]
