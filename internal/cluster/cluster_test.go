package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func config(dir string, rank, size int) Config {
	return Config{Place: Place{Rank: rank, Size: size, OneHost: true}, Dir: dir, Patience: testkit.Patience}
}

// everywhere calls do for each rank at once, and returns their errors by rank.
func everywhere(size int, do func(rank int) error) []error {
	errs := make([]error, size)
	var all sync.WaitGroup
	for rank := range size {
		all.Go(func() { errs[rank] = do(rank) })
	}
	all.Wait()
	return errs
}

func meet(t *testing.T, dir string, size int, adjust func(*Config)) []*Group {
	groups := make([]*Group, size)
	testkit.Must(t, errors.Join(everywhere(size, func(rank int) (err error) {
		c := config(dir, rank, size)
		if adjust != nil {
			adjust(&c)
		}
		if groups[rank], err = Meet(t.Context(), c); err == nil {
			t.Cleanup(groups[rank].Close)
		}
		return err
	})...))
	return groups
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q in it", err, part)
		}
	}
}

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return errors.New("stopped")
}

func TestRanksPoolTheirValuesAndLeaveNothing(t *testing.T) {
	dir := t.TempDir()
	groups := meet(t, dir, 9, nil)
	testkit.Must(t, errors.Join(everywhere(9, func(rank int) error {
		for round := range 20 {
			sum := 0
			total, err := Decide(groups[rank], rank+round, func(_, v int) { sum += v }, func() int { return sum })
			most, err2 := Max(t.Context(), groups[rank], "step", rank*round)
			if err != nil || err2 != nil || total != 36+9*round || most != 8*round {
				return fmt.Errorf("rank %d, round %d: %d, %d, %w", rank, round, total, most, errors.Join(err, err2))
			}
		}
		return nil
	})...))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestTwoLaunchesInOneFolderDoNotMix(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, errors.Join(everywhere(8, func(i int) error {
		c := config(dir, i/2, 4)
		c.Job = fmt.Sprint("job ", i%2)
		g, err := Meet(t.Context(), c)
		if err != nil {
			return err
		}
		defer g.Close()
		if leader, err := Broadcast(g, c.Job); err != nil || leader != c.Job {
			return fmt.Errorf("a rank of %s follows %s: %w", c.Job, leader, err)
		}
		return nil
	})...))
}

func TestTheFirstFailureStopsAllAndTheNextRoundIsClean(t *testing.T) {
	groups, full := meet(t, t.TempDir(), 4, nil), errors.New("disk full")
	for rank, err := range everywhere(4, func(rank int) error {
		return groups[rank].Together(t.Context(), func(ctx context.Context) error {
			if rank == 2 {
				return full
			}
			return untilStopped(ctx)
		})
	}) {
		if wantError(t, err, "rank 2 on", "disk full"); errors.Is(err, full) != (rank == 2) {
			t.Errorf("rank %d got %#v", rank, err)
		}
	}
	testkit.Must(t, errors.Join(everywhere(4, func(rank int) error {
		return groups[rank].Together(t.Context(), func(ctx context.Context) error { return ctx.Err() })
	})...))
}

func TestADeadRankIsNamedOnceAndTheRestGoOn(t *testing.T) {
	groups := meet(t, t.TempDir(), 4, nil)
	groups[3].Close()
	for _, err := range everywhere(3, func(rank int) error { return groups[rank].Together(t.Context(), untilStopped) }) {
		wantError(t, err, "rank 3 on", "died")
	}
	testkit.Must(t, errors.Join(everywhere(3, func(rank int) error {
		return groups[rank].Together(t.Context(), func(ctx context.Context) error { return ctx.Err() })
	})...))
}

func TestTheDeputySpeaksForALostLeader(t *testing.T) {
	groups := meet(t, t.TempDir(), 3, nil)
	groups[0].Entrust("result", "so far")
	testkit.Eventually(t, "the deputy to hear", func() bool { return groups[1].Entrusted("result", new(string)) })
	groups[0].Close()
	for _, err := range everywhere(2, func(i int) error { return groups[i+1].Together(t.Context(), untilStopped) }) {
		wantError(t, err, "rank 0 on", "died")
	}
	var left string
	if !groups[1].Speaks() || groups[2].Speaks() || !groups[1].Entrusted("result", &left) || left != "so far" {
		t.Errorf("rank 1 speaks: %v, rank 2: %v, with %q", groups[1].Speaks(), groups[2].Speaks(), left)
	}
}

func TestWorkWithoutProgressIsNamed(t *testing.T) {
	groups := meet(t, t.TempDir(), 2, nil)
	groups[1].Patience = time.Millisecond
	for _, err := range everywhere(2, func(rank int) error { return groups[rank].Together(t.Context(), untilStopped) }) {
		wantError(t, err, "rank 1 on", "has not returned for 1ms")
	}
}

func TestAFolderThatIsNotSharedIsNamed(t *testing.T) {
	errs := everywhere(2, func(rank int) error {
		c := config(t.TempDir(), rank, 2)
		c.Patience = time.Second
		g, err := Meet(t.Context(), c)
		if err == nil {
			err = g.Losses().Err()
		}
		if left, _ := os.ReadDir(c.Dir); len(left) > 0 {
			t.Errorf("rank %d left %v", rank, left)
		}
		return err
	})
	wantError(t, errs[0], "rank 1 did not arrive within 1s", "is not shared")
	wantError(t, errs[1], "no sign of rank 0", "is not shared")
}

func TestAKilledRunsInvitationIsReplaced(t *testing.T) {
	dir := t.TempDir()
	v := newVenue(config(dir, 0, 3))
	testkit.Must(t, errors.Join(v.enter(0), v.post(invitation{Token: "old", Network: "elsewhere"})))
	if groups := meet(t, dir, 3, nil); len(groups[2].Members) != 3 {
		t.Errorf("members: %v", groups[2].Members)
	}
}

func TestRanksDoNotMeetInAnotherUsersFolder(t *testing.T) {
	v := newVenue(config(t.TempDir(), 0, 2))
	testkit.Must(t, os.Symlink(t.TempDir(), v.path))
	wantError(t, v.enter(0), "ranks meet in")
	if testkit.Must(t, errors.Join(os.Remove(v.path), os.Mkdir(v.path, 0o777))); os.Chown(v.path, 65534, -1) == nil {
		wantError(t, v.enter(0), "belongs to another user")
	}
}

func TestAnotherBuildIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	errs := everywhere(2, func(rank int) error {
		c := config(dir, rank, 2)
		c.Build = fmt.Sprint("v", rank)
		g, err := Meet(t.Context(), c)
		if err == nil {
			err = g.Losses().Err()
		}
		return err
	})
	for _, err := range errs {
		wantError(t, err, "rank 1 on", "has gpufeed v1, and rank 0 has v0")
	}
}

func TestAPeerWithoutTheTokenIsTurnedAway(t *testing.T) {
	c := config(t.TempDir(), 0, 2)
	met := make(chan *Group)
	go func() {
		g, _ := Meet(t.Context(), c)
		met <- g
	}()
	var i invitation
	path := filepath.Join(newVenue(c).path, invitationName)
	testkit.Eventually(t, "the invitation", func() bool {
		content, _ := os.ReadFile(path)
		return json.Unmarshal(content, &i) == nil
	})
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 || i.Addresses != nil {
		t.Errorf("the invitation has mode %v and addresses %v", info.Mode(), i.Addresses)
	}
	guess, err := secure("a guess")
	testkit.Must(t, err)
	guess.VerifyConnection = nil
	for _, wrap := range []func(net.Conn) net.Conn{
		func(conn net.Conn) net.Conn { return conn },
		func(conn net.Conn) net.Conn { return tls.Client(conn, guess) },
	} {
		conn, err := net.Dial("tcp", net.JoinHostPort(loopback, fmt.Sprint(i.Port)))
		testkit.Must(t, err)
		l := newLink(wrap(conn), testkit.Patience)
		_ = l.send(notice(kindHello, greeting{Member: Member{Rank: 1, Host: "stranger"}}))
		if f, err := l.receive(); err == nil {
			t.Fatalf("the stranger was answered: %s", f.body)
		}
	}
	_, err = Meet(t.Context(), c)
	wantError(t, err, "another run", "GPUFEED_JOB")

	c1 := config(c.Dir, 1, 2)
	member, err := Meet(t.Context(), c1)
	testkit.Must(t, err)
	defer member.Close()
	leader := <-met
	defer leader.Close()
	if leader.Host(1) != NodeName() || len(leader.Losses()) > 0 {
		t.Errorf("members %v, losses %v", leader.Members, leader.Losses())
	}
}

func TestTheClockTrustsItsQuickestRoundTrip(t *testing.T) {
	g := newGroup(Place{}, 0)
	g.clock.born = time.Now().Add(-time.Hour)
	sound := func(trip, error time.Duration) {
		asked := g.clock.age() - trip
		g.clock.observe(pong{Asked: asked, Group: asked + trip/2 + 24*time.Hour + error, Wall: time.Now().Add(-trip/2 - 3*time.Hour)})
	}
	sound(40*time.Minute, 19*time.Minute)
	sound(time.Minute, 0)
	sound(30*time.Minute, -14*time.Minute)
	if now, ahead := g.Now().Round(10*time.Minute), g.clock.sounding().wallAhead.Round(10*time.Minute); now != 25*time.Hour || ahead != 3*time.Hour {
		t.Errorf("the shared clock reads %v, and this host is %v ahead", now, ahead)
	}
	if until := time.Until(g.Local(26 * time.Hour)).Round(10 * time.Minute); until != time.Hour {
		t.Errorf("an hour from now is in %v", until)
	}
}

func TestFind(t *testing.T) {
	find := func(env string) (Place, error) {
		return Find(func(name string) string {
			pairs := strings.Fields(env)
			if i := slices.IndexFunc(pairs, func(p string) bool { return strings.HasPrefix(p, name+"=") }); i >= 0 {
				return pairs[i][len(name)+1:]
			}
			return ""
		})
	}
	const slurm = " SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_JOB_ID=7"
	for env, want := range map[string]string{
		"":                               " 0/1 true",
		"SLURM_PROCID=0 SLURM_NTASKS=16": " 0/1 true", // a batch script, not a step
		slurm:                            "srun 1/2 false",
		"RANK=9 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8" + slurm:                                    "torchrun 9/16 false",
		"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4" + slurm: "mpirun 2/4 true",
		"JOB_COMPLETION_INDEX=3 WORLD_SIZE=8":                                                "kubernetes 3/8 false",
	} {
		if p, err := find(env); err != nil || fmt.Sprintf("%s %d/%d %v", p.Launcher, p.Rank, p.Size, p.OneHost) != want {
			t.Errorf("%s: %+v, %v; want %s", env, p, err, want)
		}
	}
	a, _ := find("JOB_COMPLETION_INDEX=0 WORLD_SIZE=2 HOSTNAME=accept-0")
	b, _ := find("JOB_COMPLETION_INDEX=1 WORLD_SIZE=2 HOSTNAME=accept-1")
	other, _ := find("JOB_COMPLETION_INDEX=1 WORLD_SIZE=2 HOSTNAME=other-1")
	if a.Job != b.Job || a.Job == other.Job {
		t.Errorf("jobs %q, %q and %q", a.Job, b.Job, other.Job)
	}
	_, err := find("JOB_COMPLETION_INDEX=3")
	wantError(t, err, "set WORLD_SIZE")
	_, err = find("RANK=4 WORLD_SIZE=4")
	wantError(t, err, "RANK must be")
}

func TestLossesAreWordedByFate(t *testing.T) {
	got := Losses{{5, "b", "died"}, {9, "", "never came"}, {4, "b", "died"}, {7, "a", "died"}}.Error()
	if want := "ranks 4-5, 7 on a and b died; rank 9 never came"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte("\x04\x00\x01\x00\x00\x00\x02t{}"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		if got, err := readFrame(bytes.NewReader(wire)); err == nil && !bytes.HasPrefix(wire[7:], append([]byte(got.topic), got.body...)) {
			t.Errorf("read %+v from %q", got, wire)
		}
	})
}
