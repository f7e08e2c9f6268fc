package top

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/agent/history"
)

// crowded is a node with eight GPUs, and more jobs than fit, all with long names.
func crowded() agent.Snapshot {
	s := agent.Snapshot{Host: "node17", WindowSeconds: 60, Collectors: []agent.Collector{{Name: "dcgm", Stale: true, Age: 75}}}
	for i := range 12 {
		name := fmt.Sprint("foundation-models/llama-70b-\x1b[2J-continued-pretraining-worker-", i)
		s.Jobs = append(s.Jobs, agent.Job{
			Labels: history.Labels{Workload: name, User: "a-long-user-name"}, PID: 100 + i, Ranks: 8, Estimated: true,
			Verdict: "storage-metadata", LostRatio: new(0.38), ReadRate: new(123.4e6), WriteRate: new(12.34e9), Trend: make([]float64, 30),
			Answer: strings.Repeat("Some words. ", 14) + fmt.Sprint("Advice ", i, "."),
		})
		if i < 8 {
			s.GPUs = append(s.GPUs, agent.GPU{Index: i, Model: "NVIDIA H100 80GB HBM3", SMActive: new(0.5), PCIeIn: new(12.3e9), Workloads: []string{name}})
		}
	}
	return s
}

func frame(messages ...tea.Msg) string {
	var m tea.Model = screen{width: 80, height: 24}
	for _, message := range messages {
		m, _ = m.Update(message)
	}
	return m.View().Content
}

func TestAFrameFitsItsTerminal(t *testing.T) {
	for _, size := range []tea.WindowSizeMsg{{Width: 80, Height: 24}, {Width: 100, Height: 30}, {Width: 200, Height: 60}, {Width: 3, Height: 1}} {
		shown := frame(size, update{Snapshot: crowded()})
		lines := strings.Split(shown, "\n")
		if len(lines) != size.Height || strings.Contains(shown, "\x1b") {
			t.Errorf("%v: %d lines, or an escape code", size, len(lines))
		}
		if size.Width < 80 {
			continue
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > size.Width {
				t.Errorf("%v: too wide: %s", size, line)
			}
		}
		for _, want := range []string{"~38%  storage-metadata", "12.3 GB/s", "Advice 0.", "dcgm collector has not answered", "\n7  "} {
			if !strings.Contains(shown, want) {
				t.Errorf("%v lacks %q:\n%s", size, want, shown)
			}
		}
	}
}

func TestTheSelectionScrollsAndFollowsItsJob(t *testing.T) {
	messages := []tea.Msg{update{Snapshot: crowded()}}
	for range 20 {
		messages = append(messages, tea.KeyPressMsg{Code: tea.KeyDown})
	}
	reordered := crowded()
	reordered.Jobs[10], reordered.Jobs[5] = reordered.Jobs[5], reordered.Jobs[10]
	shown := frame(append(messages, tea.KeyPressMsg{Code: tea.KeyUp}, update{Snapshot: reordered})...)
	if _, row, _ := strings.Cut(shown, "▸ "); !strings.Contains(shown, "Advice 10.") || !strings.HasSuffix(strings.Fields(row)[0], "-10") {
		t.Errorf("want job 10 chosen:\n%s", shown)
	}
}

func TestAnAgentThatStopsLeavesNoOldFigures(t *testing.T) {
	if shown := frame(update{Snapshot: crowded()}, update{err: errors.New("it is gone")}); !strings.Contains(shown, "it is gone") || strings.Contains(shown, "38%") {
		t.Errorf("got:\n%s", shown)
	}
}
