package agent

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// exportedGPU is one GPU as dcgm-exporter describes it.
type exportedGPU struct {
	profile.GPUReading
	values                 map[recording.Metric]float64
	hpcJob, namespace, pod string
}

// dcgmField returns what one of dcgm-exporter's metrics is, and its value for a ratio of 1. Recent versions renamed some.
func dcgmField(name string) (metric recording.Metric, whole float64) {
	switch strings.TrimPrefix(name, "DCGM_FI_") {
	case "DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO": // 0 to 100 under either name
		return recording.GPUUtil, 100
	case "PROF_SM_ACTIVE", "PROF_SM_UTIL_RATIO":
		return recording.GPUSMActive, 1
	case "PROF_PIPE_TENSOR_ACTIVE":
		return recording.GPUTensorActive, 1
	case "PROF_PCIE_RX_BYTES":
		return recording.GPUPCIeIn, 1
	case "PROF_PCIE_TX_BYTES":
		return recording.GPUPCIeOut, 1
	}
	return "", 0
}

func parseDCGM(r io.Reader) ([]exportedGPU, error) {
	var wanted bytes.Buffer // an exporter may serve megabytes of other fields
	lines := bufio.NewScanner(io.LimitReader(r, 16<<20))
	for lines.Scan() {
		name, _, _ := strings.Cut(lines.Text(), "{")
		if metric, _ := dcgmField(name); metric != "" {
			wanted.WriteString(strings.TrimSpace(lines.Text()) + "\n")
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err = errors.Join(err, lines.Err()); err != nil {
		return nil, err
	}
	var gpus []exportedGPU
	for _, name := range slices.Sorted(maps.Keys(families)) {
		metric, whole := dcgmField(name)
		for _, sample := range families[name].GetMetric() {
			l := map[string]string{}
			for _, pair := range sample.GetLabel() {
				l[pair.GetName()] = pair.GetValue()
			}
			index, err := strconv.Atoi(l["gpu"])
			value := sample.GetUntyped().GetValue() / whole
			// A MIG slice's figures are not its GPU's, and DCGM marks a blank with a huge number.
			if err != nil || index < 0 || index > 255 || l["GPU_I_ID"] != "" || math.IsNaN(value) || value < 0 || value > 1e13 {
				continue
			}
			at := slices.IndexFunc(gpus, func(g exportedGPU) bool { return g.Index == index })
			if at < 0 {
				at, gpus = len(gpus), append(gpus, exportedGPU{
					GPUReading: profile.GPUReading{Index: index, UUID: l["UUID"], Name: l["modelName"], BusID: strings.ToLower(l["pci_bus_id"][max(len(l["pci_bus_id"])-12, 0):])},
					values:     map[recording.Metric]float64{},
					hpcJob:     l["hpc_job"], namespace: cmp.Or(l["namespace"], l["pod_namespace"]), pod: cmp.Or(l["pod"], l["pod_name"]),
				})
			}
			gpus[at].values[metric] = value
		}
	}
	if len(gpus) == 0 {
		return nil, errors.New("no GPU fields: is this a dcgm-exporter's /metrics?")
	}
	slices.SortFunc(gpus, func(a, b exportedGPU) int { return a.Index - b.Index })
	return gpus, nil
}

func (a *Agent) collectDCGM(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.DCGM, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("dcgm-exporter answered %s", response.Status)
	}
	exported, err := parseDCGM(response.Body)
	if err != nil {
		return err
	}
	a.takeDCGM(exported, time.Now())
	return nil
}

func (a *Agent) dcgmPeriod() time.Duration { return 2 * a.Interval }

// takeDCGM keeps the exporter's fields for NVML's next readings. While NVML is absent or hung, they stand in for it.
func (a *Agent) takeDCGM(exported []exportedGPU, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.gpus.exported, a.gpus.dcgmAt = exported, now; now.Sub(a.gpus.nvmlAt) < patience(a.Interval/2) {
		return
	}
	readings := make([]profile.GPUReading, len(exported))
	for i, e := range exported {
		readings[i] = e.GPUReading
		readings[i].PIDs = a.ranksOn(e, exported[:i])
		for _, last := range a.gpus.latest {
			if last.UUID == e.UUID && !a.gpus.nvmlAt.IsZero() && readings[i].PIDs == nil {
				readings[i].PIDs = last.PIDs
			}
		}
	}
	a.addGPUs(readings, now)
}

// ranksOn stands in for NVML's list of processes: a job's GPUs go to its ranks in order.
func (a *Agent) ranksOn(e exportedGPU, earlier []exportedGPU) []int {
	for labels, j := range a.jobs {
		owns := func(e exportedGPU) bool {
			return e.hpcJob != "" && e.hpcJob == labels.HPCJob || e.pod != "" && e.pod == labels.Pod && e.namespace == labels.Namespace
		}
		if ranks := j.found.Ranks; owns(e) && j.ended.IsZero() && len(ranks) > 0 {
			before := len(slices.DeleteFunc(slices.Clone(earlier), func(e exportedGPU) bool { return !owns(e) }))
			return []int{ranks[before%len(ranks)].PID}
		}
	}
	return nil
}
