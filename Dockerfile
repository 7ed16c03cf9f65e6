FROM python:3.11-slim AS build
# For judges and local models: --build-arg EXTRAS=anthropic,openai,semantic
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/normstream \
    && /opt/normstream/bin/pip install --no-cache-dir -c constraints.txt \
        ".[sign-in,slack${EXTRAS:+,$EXTRAS}]"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 normstream
COPY --from=build /opt/normstream /opt/normstream
ENV PATH="/opt/normstream/bin:$PATH" PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/normstream
ENTRYPOINT ["normstream"]
CMD ["--help"]
