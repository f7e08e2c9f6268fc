package megatron

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/python"
)

// mallocSettings make glibc keep freed memory, in huge pages. The library makes
// several allocations for each token and frees them all after each batch.
const mallocSettings = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000:" +
	"glibc.malloc.trim_threshold=0x10000000:glibc.malloc.mmap_threshold=0x2000000"

// worker is one Python process. python/gpufeed/_tokenise.py describes the exchange.
type worker struct {
	cmd               *exec.Cmd
	requests, replies *os.File
	output            bytes.Buffer
	exited            func() error
}

type workerSettings struct {
	Tokenizer     string `json:"-"`
	SpecialTokens bool   `json:"special_tokens"`
	EODToken      string `json:"eod_token"`
	Threads       int    `json:"threads"`
}

type greeting struct {
	Version    string `json:"version"`
	VocabSize  int64  `json:"vocab_size"`
	EOD        *int64 `json:"eod_id"`
	AddsTokens bool   `json:"adds_tokens"`
	Missing    bool   `json:"missing"`
}

func startWorker(ctx context.Context, interpreter string, settings workerSettings) (*worker, error) {
	program, err := python.Source("gpufeed/_tokenise.py")
	if err != nil {
		return nil, err
	}
	encoded, _ := json.Marshal(settings)
	w := &worker{cmd: exec.CommandContext(ctx, interpreter, "-c", string(program), settings.Tokenizer, string(encoded))}
	theirRequests, requests, errRequests := os.Pipe()
	replies, theirReplies, errReplies := os.Pipe()
	w.requests, w.replies = requests, replies
	defer theirRequests.Close()
	defer theirReplies.Close()
	if err = errors.Join(errRequests, errReplies); err == nil {
		for _, pipe := range []*os.File{theirRequests, theirReplies} {
			_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) // a whole batch in one write, if allowed
		}
		w.cmd.ExtraFiles = []*os.File{theirRequests, theirReplies}
		w.cmd.Stdout, w.cmd.Stderr, w.cmd.WaitDelay = &w.output, &w.output, time.Second
		w.cmd.Env = append(os.Environ(), "RAYON_NUM_THREADS="+strconv.Itoa(settings.Threads),
			"TOKENIZERS_PARALLELISM="+strconv.FormatBool(settings.Threads > 1),
			"GLIBC_TUNABLES="+strings.TrimSuffix(mallocSettings+":"+os.Getenv("GLIBC_TUNABLES"), ":"))
		w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for gpufeed, which saves its place first
		err = w.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, requests.Close(), replies.Close())
	}
	w.exited = sync.OnceValue(w.cmd.Wait)
	return w, nil
}

func (w *worker) greeting() (hello greeting, err error) {
	reply, err := w.receive()
	if err == nil {
		err = json.Unmarshal(reply, &hello)
	}
	if hello.Missing {
		err = fmt.Errorf("tokenising needs Hugging Face's tokenizers library, which %s does not have; install it with\n%s\n"+
			"or pass --python with the Python that you train with", w.cmd.Path, text.Quote(w.cmd.Path, "-m", "pip", "install", "tokenizers"))
	}
	return hello, err
}

func (w *worker) encode(texts []*sequence) error {
	size := 4 + 4*len(texts)
	for _, t := range texts {
		size += len(t.data)
	}
	request := binary.LittleEndian.AppendUint64(make([]byte, 0, 8+size), uint64(size))
	request = binary.LittleEndian.AppendUint32(request, uint32(len(texts)))
	for _, t := range texts {
		request = binary.LittleEndian.AppendUint32(request, uint32(len(t.data)))
	}
	for _, t := range texts {
		request = append(request, t.data...)
	}
	if _, err := w.requests.Write(request); err != nil {
		return w.failure()
	}
	reply, err := w.receive()
	if err != nil {
		return err
	}
	ids := reply[4*len(texts):]
	for i, t := range texts {
		end := 4 * int(binary.LittleEndian.Uint32(reply[4*i:]))
		*t, ids = sequence{data: ids[:end]}, ids[end:]
	}
	return nil
}

func (w *worker) receive() ([]byte, error) {
	var size [8]byte
	if _, err := io.ReadFull(w.replies, size[:]); err != nil {
		return nil, w.failure()
	}
	reply := make([]byte, binary.LittleEndian.Uint64(size[:]))
	if _, err := io.ReadFull(w.replies, reply); err != nil {
		return nil, w.failure()
	}
	return reply, nil
}

// failure explains a broken pipe by the worker's last words.
func (w *worker) failure() error {
	exit := w.exited()
	if output := strings.TrimSpace(w.output.String()); output != "" {
		return errors.New(output[strings.LastIndexByte(output, '\n')+1:])
	}
	if exit == nil {
		return fmt.Errorf("%s ended without a word; is it a Python?", w.cmd.Path)
	}
	return fmt.Errorf("%s ended (%w); if it ran out of memory, split the longest documents", w.cmd.Path, exit)
}

// stop kills the worker, which holds nothing worth waiting for.
func (w *worker) stop() {
	_, _, _ = w.requests.Close(), w.replies.Close(), w.cmd.Process.Kill()
	_ = w.exited()
}
