FROM python:3.11-slim AS build
RUN python -m venv /opt/tranche
# The dependencies have a layer of their own, which a change of the source does not rebuild.
COPY requirements/run.lock /tmp/run.lock
RUN /opt/tranche/bin/pip install --no-cache-dir --no-deps --requirement /tmp/run.lock
COPY . /source
RUN /opt/tranche/bin/pip install --no-cache-dir --no-deps /source && /opt/tranche/bin/pip check

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/tranche tranche \
    && install --directory --owner tranche --group tranche --mode 700 /var/lib/tranche
COPY --from=build /opt/tranche /opt/tranche
ENV PATH=/opt/tranche/bin:$PATH PYTHONUNBUFFERED=1 TRANCHE_DATA=/var/lib/tranche
USER 10001
WORKDIR /var/lib/tranche
VOLUME /var/lib/tranche
EXPOSE 8000
CMD ["tranche", "serve", "--host=0.0.0.0"]
