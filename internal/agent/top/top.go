// Package top is the live view of a node.
package top

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/agent/display"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
)

// Source gives the node's latest snapshot.
type Source struct {
	Snapshot func() (agent.Snapshot, error)
	// Own says that this process does the watching, and so starts with nothing to show.
	Own bool
}

// Open asks the node's agent. With none, or with a pattern of its own, it watches by itself until ctx ends.
func Open(ctx context.Context, c agent.Config) Source {
	client := uplink.New()
	ask := func() (agent.Snapshot, error) { return agent.Ask(ctx, client) }
	if c.Match == nil {
		if _, err := ask(); !errors.Is(err, uplink.ErrNoAgent) {
			return Source{Snapshot: ask}
		}
	}
	own := agent.New(c)
	go own.Run(ctx)
	return Source{Snapshot: func() (agent.Snapshot, error) { return own.Snapshot(), nil }, Own: true}
}

// Show takes over the terminal until the user quits or ctx ends.
func Show(ctx context.Context, source Source, in io.Reader, out io.Writer, colour bool) error {
	m := screen{source: source, colour: colour, width: 80, height: 24}
	_, err := tea.NewProgram(m, tea.WithContext(ctx), tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler(), tea.WithFPS(10)).Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type screen struct {
	source        Source
	colour        bool
	width, height int
	latest        update
	// chosen is the selected job, which keeps its place in the selection as the order changes.
	chosen string
}

type update struct {
	agent.Snapshot
	err error
}

func (s screen) Init() tea.Cmd { return s.fetch(0) }

func (s screen) fetch(after time.Duration) tea.Cmd {
	return tea.Tick(after, func(time.Time) tea.Msg {
		snapshot, err := s.source.Snapshot()
		return update{snapshot, err}
	})
}

func (s screen) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch m := message.(type) {
	case update:
		s.latest = m
		return s, s.fetch(time.Second)
	case tea.WindowSizeMsg:
		if m.Width > 0 && m.Height > 0 {
			s.width, s.height = m.Width, m.Height
		}
	case tea.KeyPressMsg:
		switch m.String() {
		case "q", "esc", "ctrl+c":
			return s, tea.Quit
		case "up", "k":
			s.move(-1)
		case "down", "j":
			s.move(1)
		}
	}
	return s, nil
}

func (s screen) selected() int {
	return max(slices.IndexFunc(display.Running(s.latest.Snapshot), func(j agent.Job) bool { return j.Workload == s.chosen }), 0)
}

func (s *screen) move(by int) {
	if jobs := display.Running(s.latest.Snapshot); len(jobs) > 0 {
		s.chosen = jobs[min(max(s.selected()+by, 0), len(jobs)-1)].Workload
	}
}

func (s screen) render(mostJobs int) []string {
	document := display.Node(s.latest.Snapshot, s.selected(), mostJobs, s.width)
	if s.latest.err != nil {
		document = report.Document{Answer: "Waiting for the agent: " + s.latest.err.Error() + ".", Tone: report.Warn}
	}
	var body strings.Builder
	_ = report.WriteText(&body, document, report.Style{Width: s.width, Colour: s.colour})
	return strings.Split(strings.TrimSuffix(body.String(), "\n"), "\n")
}

func (s screen) View() tea.View {
	room := s.height - 1
	lines := s.render(len(s.latest.Jobs))
	if over := len(lines) - room; over > 0 { // the jobs scroll, and the rest cannot
		lines = s.render(max(len(display.Running(s.latest.Snapshot))-over, 2))
	}
	lines = append(lines, make([]string, room)...)[:room]

	from := "from the agent"
	if s.source.Own {
		from = "without an agent"
	}
	footer := text.Clean(s.latest.Host) + ", " + from + "   ~ estimate   ↑↓ choose a job   q quit"
	view := tea.NewView(strings.Join(append(lines, footer), "\n"))
	view.AltScreen = true
	return view
}
