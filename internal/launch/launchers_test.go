package launch

import (
	"strings"
	"testing"
)

func TestDescribeDropsArguments(t *testing.T) {
	for command, want := range map[string]string{
		"/usr/bin/python -u src/train.py --token hunter2":    "python train.py",
		"torchrun --key=secret.py --nproc 8 train.py":        "torchrun train.py",
		"python3 -m torch.distributed.run --nproc 2 main.py": "python3 -m torch.distributed.run main.py",
		"./job -m hunter2": "job",
	} {
		if got := Describe(strings.Fields(command)); got != want {
			t.Errorf("%q is described as %q, want %q", command, got, want)
		}
	}
}
