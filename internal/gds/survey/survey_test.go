package survey_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds/gdstest"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
)

// progressive is a composite Lustre layout: one stripe up to an offset, and more after it.
func progressive(switchAt uint64, stripes uint16) []byte {
	le := binary.LittleEndian
	layout := make([]byte, 32+2*48)
	le.PutUint32(layout, 0x0BD60BD0)
	le.PutUint16(layout[14:], 2)
	for i, extent := range [][2]uint64{{0, switchAt}, {switchAt, math.MaxUint64}} {
		entry := layout[32+48*i:]
		le.PutUint64(entry[8:], extent[0])
		le.PutUint64(entry[16:], extent[1])
		le.PutUint32(entry[24:], uint32(len(layout)+32*i))
	}
	return slices.Concat(layout, gdstest.Layout(1), gdstest.Layout(stripes))
}

func singleStripeFiles(m *gdstest.Machine, layout []byte) int {
	m.Options.Layout = func(string) ([]byte, error) { return layout, nil }
	return m.Survey("/lustre").Mounts[0].Paths[0].Striping.Single
}

func TestAProgressiveLayoutIsJudgedWhereTheFileEnds(t *testing.T) {
	m := gdstest.Lustre(t) // two files of 3 GiB
	if widened, notYet := singleStripeFiles(m, progressive(1<<30, 8)), singleStripeFiles(m, progressive(4<<30, 8)); widened != 0 || notYet != 2 {
		t.Errorf("flagged %d that widened and %d that did not", widened, notYet)
	}
	for whole := progressive(4<<30, 8)[:159]; len(whole) > 0; whole = whole[:len(whole)/2] {
		if singleStripeFiles(m, whole) != 0 {
			t.Errorf("a layout cut to %d bytes was believed", len(whole))
		}
	}
}

func TestAHungMountDoesNotHangTheSurvey(t *testing.T) {
	m := gdstest.Lustre(t)
	never := make(chan struct{})
	defer close(never)
	m.Options.Patience = 300 * time.Millisecond
	m.Options.Layout = func(string) ([]byte, error) {
		<-never
		return nil, nil
	}
	h := m.Survey("/lustre/shards")
	// On a very slow machine the walk runs out of time before it reaches the hang.
	if s := h.Mounts[0].Paths[0].Striping; h.Mounts[0].Type != "lustre" || !slices.Contains(h.Unread, "/lustre/shards") && (s == nil || !s.Partial) {
		t.Errorf("unread %v, mount %+v", h.Unread, h.Mounts[0])
	}
}

func TestTheJobsOwnLibraryComesFirst(t *testing.T) {
	m := gdstest.NewMachine(t, "1.11.1")
	m.Write("venv/lib/python3.12/site-packages", "nvidia/cu13/lib/libcufile.so.0", "", "nvidia_cufile-1.15.1.6.dist-info/METADATA", "")
	m.Options.Environ = []string{"PATH=/venv/bin:/usr/bin"}
	var got []string
	for _, library := range m.Survey().Libraries {
		got = append(got, string(library.Version))
	}
	if !slices.Equal(got, []string{"1.15.1.6", "1.11.1"}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyStorageIsListedAndWithoutItsSecrets(t *testing.T) {
	m, drive := gdstest.Workstation(t)
	m.Mount("/etc/hosts", "xfs", drive, "rw")
	m.Mount("/scratch", "tmpfs", "tmpfs", "rw")
	m.Mount("/share", "fuse.dav", "https://me:hunter2@example.com/", "rw,password=hunter2")
	mounts := m.Survey().Mounts
	if len(mounts) != 2 || mounts[1].Point != "/share" || strings.Contains(fmt.Sprint(mounts), "hunter2") {
		t.Errorf("%+v", mounts)
	}

	o := m.Options
	o.Paths = []string{"/data/absent"}
	if _, err := survey.Read(o); err == nil || !strings.Contains(err.Error(), "/data/absent") {
		t.Errorf("a path that does not exist: %v", err)
	}
}
