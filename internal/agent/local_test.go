package agent

import (
	"bytes"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func (a *Agent) answer(c *caller, method, path string, body []byte) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, path, bytes.NewReader(body)), httptest.NewRecorder()
	a.localHandler().ServeHTTP(response, request.WithContext(withCaller(request.Context(), c)))
	return response
}

func TestAUserIsSentOnlyTheirOwnHistory(t *testing.T) {
	store, err := history.Open(t.TempDir(), history.MinSize)
	testkit.Must(t, err)
	onNode(t, func(t *testing.T, n node) {
		n.Start(process{PID: first, Parent: 1, UID: 7, Command: "python train.py"}, process{PID: second, Parent: 1, UID: 77, Command: "python train.py"})
		n.wait(30 * time.Second)
		for uid, want := range map[int]int{0: 2, 7: 1, 77: 1, 9: 0} {
			jobs, err := history.Import(n.answer(&caller{uid: uid}, "GET", uplink.History+"?from=0&uid=0", nil).Body)
			if err != nil || len(jobs) != want || want == 1 && jobs[0].UID != uid {
				t.Errorf("user %d got %d jobs (%v)", uid, len(jobs), err)
			}
		}
	}, func(c *Config) { c.History = store })
}

func TestBadRequestsSayWhatIsWrong(t *testing.T) {
	var part bytes.Buffer
	testkit.Must(t, recording.Encode(&part, window(1, 0)))
	a, seen := New(Defaults()), &caller{}
	seen.id.PID = first
	for want, got := range map[string]*httptest.ResponseRecorder{
		"host's PID namespace":    a.answer(&caller{}, "POST", uplink.Feed, part.Bytes()),
		"not a gpufeed recording": a.answer(seen, "POST", uplink.Feed, []byte("hello")),
		"too large":               a.answer(seen, "POST", uplink.Feed, append(part.Bytes(), bytes.Repeat([]byte("\n"), longestFeed)...)),
		"keeps no history":        a.answer(seen, "GET", uplink.History+"?from=0", nil),
	} {
		if got.Code != 400 || !strings.Contains(got.Body.String(), want) {
			t.Errorf("want %q, got %d %s", want, got.Code, got.Body)
		}
	}
}

func TestTheSocketNeverReplacesAFile(t *testing.T) {
	path := filepath.Join(testkit.Tree(t, map[string]string{"s": "mine"}), "s")
	_, err := listenLocally(path)
	if data, _ := os.ReadFile(path); err == nil || string(data) != "mine" {
		t.Errorf("got %v, and the file holds %q", err, data)
	}
}
