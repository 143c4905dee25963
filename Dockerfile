FROM python:3.12-slim

WORKDIR /source
COPY requirements.txt pyproject.toml README.md LICENSE ./
COPY platform platform
COPY connectors connectors
COPY destinations destinations
COPY frontend frontend
RUN pip install --no-cache-dir --constraint requirements.txt '.[all]' \
    && useradd --system --uid 1000 --home-dir /data headrace \
    && install --directory --owner headrace --mode 700 /data

USER headrace
WORKDIR /data
ENV HEADRACE_HOME=/data/home
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://localhost:8000/health')"]
ENTRYPOINT ["headrace"]
CMD ["serve", "--host", "0.0.0.0"]
