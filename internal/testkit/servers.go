package testkit

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Listening starts a server, and returns the address that exporter-toolkit logs for it.
func Listening(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	log, err := cmd.StderrPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Cancel()
		_ = cmd.Wait()
	})
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if m := regexp.MustCompile(`"Listening on" address=(\S+)`).FindStringSubmatch(lines.Text()); m != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return m[1]
		}
	}
	t.Fatalf("%s did not listen:\n%s", cmd, strings.Join(said, "\n"))
	return ""
}

// Fetch returns the body at a URL.
func Fetch(t testing.TB, url string) string {
	t.Helper()
	response, err := (&http.Client{Timeout: Patience}).Get(url)
	Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	return string(body)
}

// Prometheus starts a real one with these rules, scraping the target if there is one, and returns its URL.
func Prometheus(t testing.TB, rules, target string) string {
	t.Helper()
	dir := Tree(t, map[string]string{"rules.yml": rules, "prometheus.yml": `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [rules.yml]
scrape_configs: [{job_name: gpufeed, static_configs: [{targets: [` + target + `]}]}]`})
	url := "http://" + Listening(t, Command(t, "prometheus", "--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", "127.0.0.1:0"))
	Eventually(t, "Prometheus", func() bool { return strings.Contains(Fetch(t, url+"/-/ready"), "is Ready") })
	return url
}
