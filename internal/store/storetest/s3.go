package storetest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// The test server's only bucket and its only user's keys.
const (
	Bucket    = "checkpoints"
	AccessKey = "test-access"
	SecretKey = "test-secret"
)

// StartS3 runs SeaweedFS on loopback until the test ends, and points the environment at it.
func StartS3(t *testing.T) store.S3Config {
	t.Helper()
	dir := t.TempDir()
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, AccessKey, SecretKey)
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	t.Setenv("AWS_ACCESS_KEY_ID", AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", SecretKey)
	t.Setenv("AWS_SESSION_TOKEN", "")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	// Another process can take a port between our finding it free and the server's start.
	for range 3 {
		if config, ok := tryS3(t, dir); ok {
			t.Setenv("AWS_ENDPOINT_URL_S3", config.Endpoint)
			t.Setenv("AWS_REGION", config.Region)
			return config
		}
	}
	log, _ := os.ReadFile(filepath.Join(dir, "log"))
	t.Fatalf("SeaweedFS did not start:\n%s", log)
	return store.S3Config{}
}

func tryS3(t *testing.T, dir string) (store.S3Config, bool) {
	args := []string{
		"-logtostderr", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=" + t.TempDir(), "-filer", "-s3",
		"-s3.config=" + filepath.Join(dir, "s3.json"), "-s3.port.iceberg=0", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=128", "-volume.max=40", "-volume.minFreeSpace=0", "-master.peers=none",
		"-filer.localSocket=" + filepath.Join(dir, "f"), "-s3.localSocket=" + filepath.Join(dir, "s"),
	}
	flags := strings.Fields("master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc s3.port")
	var listeners []net.Listener
	for _, flag := range flags {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		testkit.Must(t, err)
		listeners = append(listeners, l)
		args = append(args, fmt.Sprintf("-%s=%d", flag, l.Addr().(*net.TCPAddr).Port))
	}
	address := listeners[len(listeners)-1].Addr().String()
	for _, l := range listeners {
		_ = l.Close()
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	testkit.Must(t, err)
	defer log.Close()
	server := testkit.Command(t, "weed", args...)
	server.Dir, server.Stdout, server.Stderr = dir, log, log
	if err := server.Start(); err != nil {
		t.Fatalf("%v; install seaweedfs from conda-forge and put weed on PATH", err)
	}
	ended := make(chan struct{})
	go func() { _ = server.Wait(); close(ended) }()
	t.Cleanup(func() { _ = server.Process.Kill(); <-ended })

	config := store.S3Config{Endpoint: "http://" + address, Region: "us-east-1"}
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: config.Region, MaxRetries: 1})
	testkit.Must(t, err)
	ready := false
	testkit.Eventually(t, "SeaweedFS to take a write", func() bool {
		select {
		case <-ended:
			return true
		default:
		}
		_ = client.MakeBucket(t.Context(), Bucket, minio.MakeBucketOptions{})
		const size = 1 << 20 // a small object is stored before the volume server is up
		_, err := client.PutObject(t.Context(), Bucket, "ready", store.Bytes(make([]byte, size)), size, minio.PutObjectOptions{})
		ready = err == nil
		return ready
	})
	return config, ready
}
