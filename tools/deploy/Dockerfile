# From the root of the repository: docker build -f tools/deploy/Dockerfile -t damson .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p damson

FROM debian:bookworm-slim
COPY --from=build /source/target/release/damson /usr/local/bin/damson
RUN useradd --uid 10001 --no-create-home damson && install -d -o damson -m 700 /data
USER 10001
# One process's directory, as `damson init` wrote it.
ENV DAMSON_DATA=/data
ENV MIMALLOC_PURGE_DELAY=10000
VOLUME /data
ENTRYPOINT ["damson"]
CMD ["serve"]
