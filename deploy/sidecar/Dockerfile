# From the repository's root: docker build -f deploy/sidecar/Dockerfile -t sandgate-agent:local .
ARG BASE=python:3.13-slim
FROM ${BASE}
COPY sdk-python /src
RUN pip install --no-cache-dir "/src[deepagents]"
COPY deploy/sidecar/agent.py /app/agent.py
USER 1000
CMD ["python", "/app/agent.py"]
