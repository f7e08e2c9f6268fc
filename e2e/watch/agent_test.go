package watch_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestAgentFindsAGPUsJobAndOutlivesAHungDriver(t *testing.T) {
	n, library := newNode(t), fakegpu.NVML(t)
	job := start(t, lookalike("wide_pool", slowServer(t, time.Hour).URL))
	for name, value := range map[string]string{"pid": pid(job), "util": "10", "sm": "9", "pcie_rx": "100"} {
		fakegpu.Set(t, library, name, value)
	}
	n.start(t, brisk, "env", "LD_LIBRARY_PATH="+filepath.Dir(library))
	workload := `workload="lookalikes.py@` + pid(job) + `"`
	n.await(t, "gpufeed_job_verdict_info", workload, `verdict="network"`)
	n.await(t, "gpufeed_gpu_pcie_received_bytes_total")
	scrape := n.await(t, "gpufeed_gpu_job_info", workload, `UUID="`+fakegpu.UUID, `pci_bus_id="00000000:3B:00.0"`)
	lint := testkit.Command(t, "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(scrape)
	for line := range strings.Lines(testkit.Finish(t, lint).Stderr) {
		if !strings.Contains(line, "snake_case") { // modelName is dcgm-exporter's
			t.Error(line)
		}
	}

	fakegpu.Set(t, library, "hang", "1")
	n.await(t, "gpufeed_collector_stale", `"nvml"`)
	testkit.Eventually(t, "the old readings to go", func() bool { return !strings.Contains(n.scrape(t), "gpufeed_gpu_sm_active_ratio") })
	n.await(t, "gpufeed_job_verdict_info", workload, `verdict="network"`)
	fakegpu.Set(t, library, "hang", "0")
	n.await(t, "gpufeed_gpu_sm_active_ratio")

	testkit.Must(t, n.Process.Signal(syscall.SIGTERM))
	testkit.Must(t, n.Wait())
}

// capabilities are those of the systemd unit and the DaemonSet.
const capabilities = "+sys_ptrace,+dac_read_search"

func TestAgentAsAnotherUserNeedsOnlyTwoCapabilities(t *testing.T) {
	n, server := newNode(t), slowServer(t, time.Hour)
	n.start(t, brisk, as(t, "65534", "--inh-caps", capabilities, "--ambient-caps", capabilities)...)
	n.job(t, lookalike("wide_pool", server.URL))
	n.await(t, "gpufeed_job_read_bytes_total")
	testkit.Eventually(t, "the peer to be named", func() bool {
		return strings.Contains(n.gpufeed(t, nil, "top").Stdout, server.Listener.Addr().String())
	})
}

func TestAgentWithTwoCapabilitiesNamesAFrozenMountInAnotherNamespace(t *testing.T) {
	needRoot(t)
	m, n := slowFiles(t, slowfs.Read, time.Millisecond), newNode(t)
	start(t, append([]string{"unshare", "--pid", "--fork", "--mount-proc"}, slices.Insert(lookalike("reader", m.Dir+"/big"), 1, "-X", n.mark)...))
	n.start(t, brisk, "setpriv", "--bounding-set", "-all,"+capabilities, "--inh-caps", "-all", "--no-new-privs")
	mount := `mount="` + m.Dir + `"`
	n.await(t, "gpufeed_mount_probe_seconds", mount)
	n.await(t, "gpufeed_job_read_bytes_total")

	m.Freeze()
	defer m.Thaw()
	testkit.Eventually(t, "the mount to be called hung", func() bool { return value(n.scrape(t), "gpufeed_mount_unanswered_seconds", mount) > 1 })
	n.await(t, "gpufeed_job_verdict_info", `verdict="storage-`, mount) // while it is still stuck
	m.Thaw()
	testkit.Eventually(t, "the mount to recover", func() bool { return value(n.scrape(t), "gpufeed_mount_unanswered_seconds", mount) == 0 })
}

func TestRunFeedsAnAgentThatStartsLateAndRestarts(t *testing.T) {
	n, server := newNode(t), slowServer(t, 50*time.Millisecond)
	start(t, append([]string{testkit.Binary(), "run", "--"}, planted("--sample", "url", "--source", server.URL, "--workers", "0", "--step", "0")...), n.env...)
	for range 2 {
		began := time.Now()
		n.start(t, []string{"--interval", "200ms", "--window", "20s"})
		var scrape string
		testkit.Eventually(t, "exact figures", func() bool {
			scrape = n.scrape(t)
			return value(scrape, "gpufeed_job_verdict_info", `verdict="network"`) == 1 && value(scrape, "gpufeed_job_estimated") == 0
		})
		if lost := value(scrape, "gpufeed_job_lost_seconds_total"); lost <= 0 || lost > 2*time.Since(began).Seconds()+2 {
			t.Errorf("%.1f s lost, to an agent that is %s old", lost, time.Since(began))
		}
		end(n.Cmd) // with SIGKILL, which leaves its socket behind
	}
}

func TestTopShowsAUserTheDetailOfOnlyTheirOwnJobs(t *testing.T) {
	needRoot(t)
	n := newNode(t).start(t, brisk)
	n.job(t, lookalike("wide_pool", slowServer(t, time.Hour).URL))
	var own, other agent.Snapshot
	testkit.Eventually(t, "the peer to be named", func() bool {
		n.gpufeed(t, nil, "top", "--format", "json").Want(t, 0).JSON(t, &own)
		return len(own.Jobs) == 1 && own.Jobs[0].Where != ""
	})
	n.gpufeed(t, as(t, "65534"), "top", "--format", "json").Want(t, 0).JSON(t, &other)
	if len(other.Jobs) != 1 || other.Jobs[0].Where+other.Jobs[0].Answer != "" {
		t.Errorf("another user sees %+v", other.Jobs)
	}
	if info, err := os.Stat(filepath.Join(n.dir, "state", "history")); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the history is not the agent's alone: %v, %v", info, err)
	}
}

func TestTopWorksWithoutAnAgent(t *testing.T) {
	n := newNode(t)
	n.job(t, lookalike("wide_pool", slowServer(t, time.Hour).URL))
	testkit.Eventually(t, "a frame with the stall", func() bool {
		frame := n.gpufeed(t, nil, append([]string{"top", "--match", n.mark}, brisk...)...).Want(t, 0).Stdout
		return strings.Contains(frame, "lookalikes.py@") && strings.Contains(frame, "network")
	})
}

func TestAgentServesTLSWithAPassword(t *testing.T) {
	borrowed := httptest.NewTLSServer(nil) // for its certificate
	defer borrowed.Close()
	key, err := x509.MarshalPKCS8PrivateKey(borrowed.TLS.Certificates[0].PrivateKey)
	testkit.Must(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	testkit.Must(t, err)
	dir := testkit.Tree(t, map[string]string{
		"cert":    string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: borrowed.Certificate().Raw})),
		"key":     string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		"web.yml": fmt.Sprintf("\ufefftls_server_config: {cert_file: cert, key_file: key}\r\nbasic_auth_users: {prometheus: '%s'}\r\n", hash),
	})
	n := newNode(t).start(t, []string{"--web-config", filepath.Join(dir, "web.yml")})
	for credentials, want := range map[string]int{"": http.StatusUnauthorized, "prometheus:wrong@": http.StatusUnauthorized, "prometheus:secret@": http.StatusOK} {
		response, err := borrowed.Client().Get("https://" + credentials + n.address + "/metrics")
		testkit.Must(t, err)
		if response.Body.Close(); response.StatusCode != want || response.TLS.Version < tls.VersionTLS12 {
			t.Errorf("%q got %s", credentials, response.Status)
		}
	}
}

func TestAgentRefusesBadSettings(t *testing.T) {
	n := newNode(t).start(t, nil)
	testkit.Must(t, os.WriteFile(filepath.Join(n.dir, "web.yml"), []byte("tls_config: {}"), 0o600))
	for want, flags := range map[string][]string{
		"regular expression":         {"--match", "*.py"},
		"takes a URL":                {"--dcgm", "localhost:9400"},
		"--window must":              {"--window", "1s"},
		"--history-size must":        {"--history-size", "10"},
		"another agent is running":   {},
		"another agent is recording": {"--history-size", "1MiB", "--state-dir", filepath.Join(n.dir, "state")},
		"choose another address":     {"--listen", n.address},
		"web configuration":          {"--web-config", filepath.Join(n.dir, "web.yml")},
	} {
		got := n.gpufeed(t, nil, append([]string{"agent", "--listen", "127.0.0.1:0", "--history-size", "0"}, flags...)...)
		if got.Code == 0 || !strings.Contains(got.Stderr, want) {
			t.Errorf("want %q, got exit %d and %q", want, got.Code, got.Stderr)
		}
	}
}
