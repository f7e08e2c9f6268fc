package bench

import (
	"cmp"
	"runtime"

	"github.com/gpufeed/gpufeed/internal/bench/jobfile"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// ExportFio returns a scenario as a fio job, so that others can check a result
// with a tool that they already trust. A search exports its trial with one GPU.
func ExportFio(sc scenario.Scenario, o scenario.Overrides) (string, error) {
	host := scenario.Host{CPUs: runtime.NumCPU(), IOUring: true}
	var phases []scenario.Phase
	var err error
	if sc.Train == nil {
		phases, err = sc.Resolve(o, host)
	} else if t, failure := settleTraining(sc, o); failure != nil {
		err = failure
	} else {
		phases, err = t.trial(cmp.Or(t.GPUs, 1), o, host)
	}
	if err != nil {
		return "", err
	}
	return jobfile.ToFio(sc.Name, phases), nil
}
