# The image holds the static binary and the CA certificates, and nothing else.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache build-base ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin coder-lifecycle

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/coder-lifecycle /coder-lifecycle
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/coder-lifecycle"]
CMD ["serve"]
