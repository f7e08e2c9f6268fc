# From the top of the repository: docker build -f deploy/Dockerfile -t gpufeed .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY python python
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /gpufeed ./cmd/gpufeed

# Not scratch: loading NVML takes glibc's loader.
FROM debian:12-slim
COPY --from=build /gpufeed /usr/local/bin/gpufeed
# NVIDIA's container runtime then adds NVML, and no CUDA.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
EXPOSE 9477
ENTRYPOINT ["gpufeed"]
CMD ["agent"]
