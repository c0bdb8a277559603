# Run ./dev package first.
FROM debian:12-slim
COPY build/semel_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates /tmp/semel_*.deb \
 && rm -rf /var/lib/apt/lists/* /tmp/semel_*.deb
# The default ledger file would vanish with the container, so this makes semel ask for a named one.
ENV SEMEL_IN_IMAGE=1
USER semel
WORKDIR /var/lib/semel
EXPOSE 8080
ENTRYPOINT ["semel"]
CMD ["--help"]
