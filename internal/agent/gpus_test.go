package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

const dcgmPage = `# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).
# TYPE DCGM_FI_DEV_GPU_UTIL gauge
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",pci_bus_id="00000000:3B:00.0",modelName="NVIDIA A100",Hostname="n1",hpc_job="42"} 100
DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="1",UUID="GPU-b",modelName="NVIDIA A100",hostname="n1"} 50
DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-a"} 61
DCGM_FI_PROF_SM_ACTIVE{gpu="0",UUID="GPU-a"} 0.25
DCGM_FI_PROF_SM_ACTIVE{gpu="1",UUID="GPU-b",GPU_I_ID="3"} 0.9
DCGM_FI_PROF_PCIE_RX_BYTES{gpu="0",UUID="GPU-a"} 1000
DCGM_FI_PROF_PCIE_RX_BYTES{gpu="1",UUID="GPU-b"} 9223372036854775794
`

// gpuTurns gives the agent some turns of dcgm-exporter, with NVML's readings between them if it has a source.
func (n node) gpuTurns(turns int, nvml func() profile.GPUReading) {
	exported, err := parseDCGM(strings.NewReader(dcgmPage))
	testkit.Must(n.t, err)
	for range turns {
		n.takeDCGM(exported, time.Now())
		for range 4 {
			if nvml != nil {
				testkit.Must(n.t, n.takeNVML([]profile.GPUReading{nvml()}, time.Now()))
			}
			n.wait(n.Interval / 2)
		}
	}
}

func TestDCGMAloneGivesGPUsAndTheirJobs(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Start(process{PID: first, Parent: 1, Command: "python train.py", Cgroup: slurmJob})
		n.gpuTurns(10, nil)
		n.want(149, 151, "gpu_sm_active_seconds_total") // a quarter of ten minutes, and no MIG slice
		n.want(599e3, 601e3, "gpu_pcie_received_bytes_total")
		n.want(0.5, 0.5, "gpu_utilization_ratio", `gpu="1"`)
		n.want(1, 1, "gpu_job_info", `UUID="GPU-a"`, `pci_bus_id="00000000:3B:00.0"`, `hpc_job="42"`)
		n.wait(10 * time.Minute)
		n.wantNone("gpu_utilization_ratio")
	}, func(c *Config) { c.Interval = 30 * time.Second })
}

func TestDCGMCompletesNVMLAndStandsInWhileItHangs(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Start(process{PID: first, Parent: 1, Command: "python other.py"})
		n.gpuTurns(5, func() profile.GPUReading {
			r := profile.GPUReading{UUID: "GPU-a", PIDs: []int{first}}
			r.Metrics.Add(recording.GPUUtil, "0", 0.75, 1)
			return r
		})
		n.want(0.75, 0.75, "gpu_utilization_ratio")
		n.want(0.25, 0.25, "gpu_sm_active_ratio")

		n.gpuTurns(15, nil)
		n.want(1, 1, "gpu_utilization_ratio", `gpu="0"`)
		n.want(1, 1, "gpu_job_info", `workload="other.py@5000000"`)
	})
}

func TestAGPUThatAnswersNothingFailsItsCollector(t *testing.T) {
	if err := New(Defaults()).takeNVML([]profile.GPUReading{{Index: 3}}, time.Now()); err == nil || !strings.Contains(err.Error(), "GPU 3") {
		t.Errorf("got %v", err)
	}
}

func TestDCGMErrorsNameTheCauseAndNotTheSecret(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/metrics":
			fmt.Fprint(w, strings.ReplaceAll(dcgmPage, "\n", "\r\n"))
		case "/":
			fmt.Fprint(w, "<html>GPU Exporter</html>")
		case "/cut":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for path, want := range map[string]string{"/metrics": "<nil>", "/": "dcgm-exporter's /metrics", "/metric": "404", "/cut": "EOF"} {
		a := New(Defaults())
		a.DCGM = server.URL + path + "?token=secret"
		if got := fmt.Sprint(a.collectDCGM(t.Context())); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
