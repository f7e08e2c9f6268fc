package output

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// maxFiles bounds the files kept apart for one process. Later ones are counted by device.
const maxFiles = 4096

// transfer is one piece of I/O, which one thread logs over many lines. cuFile splits a large call
// into pieces and hands them to other threads.
type transfer struct {
	begun     bool
	key       FileKey
	length    uint64 // as asked
	chosen    bool   // a "path taken" line was seen
	direct    bool   // ... and it chose the direct path, which is not yet proof
	route     gds.Route
	submitted uint64     // bytes handed to that route
	posix     gds.Amount // POSIX calls that finished
	finished  bool
	staged    bool // the closing line says compat
	bounce    bool
	host      bool
	errored   bool
	failed    bool
}

func (p *processState) transferLine(t *threadState, e entry) bool {
	if e.level == "ERROR" {
		return p.errorLine(t, e)
	}
	if !e.verbose() {
		return false
	}
	x := &t.transfer
	switch first, rest := cutWord(e.message); {
	case first == "cuFileRead" || first == "cuFileWrite":
		return p.callLine(t, directionIn(first), rest)
	case (first == "cuFileReadAsync" || first == "cuFileWriteAsync") && rest == "invoked":
		p.count(File{FileKey: FileKey{Direction: directionIn(first)}, Tally: gds.Tally{Unknown: Some()}})
	case first == "cuFileBatchIOSubmit" && strings.HasPrefix(rest, "called"):
		p.count(File{FileKey: FileKey{Direction: gds.Unstated}, Tally: gds.Tally{Unknown: Some()}})
	case (first == "read" || first == "write") && strings.HasPrefix(rest, "inode:"):
		p.beginTransfer(t)
		x.key.Direction = directionIn(first)
		x.key.Inode, _ = numberAfter(rest, "inode:")
		x.length, _ = numberAfter(rest, "length:")
	case e.has(" path taken with "):
		if x.chosen || !x.begun {
			p.beginTransfer(t)
		}
		fd, _ := numberAfter(rest, "fd:")
		x.key.Device, x.chosen, x.direct = p.devices[fd], true, first == "gds"
	case first == "nvfs_io_submit" && strings.HasPrefix(rest, "file_offset"):
		p.submit(t, gds.NvidiaFS, rest, " size")
		x.bounce = x.bounce || wordAfter(rest, "is_unaligned") == "1"
	case (first == "cufile_p2p_read" || first == "cufile_p2p_write") && strings.HasPrefix(rest, "fd:"):
		p.submit(t, gds.P2PDMA, rest, "size:")
		x.key.Direction = directionIn(first)
	case (first == "cufile_posix_read" || first == "cufile_posix_write") && strings.HasPrefix(rest, "done"):
		p.posixDone(t, directionIn(first), rest)
	case e.has(": Updating stats") && x.begun:
		x.finished, x.staged = true, wordAfter(rest, "compat:") != "0"
		if wordAfter(rest, "p2p mode:") == "1" {
			x.route = gds.P2PDMA
		}
		if size, ok := numberAfter(rest, "size:"); ok {
			x.length = size
		}
		p.endTransfer(t)
	case e.has("is_host_mem =  1"), e.has("is_host_mem = 1"):
		t.hostCall = true
	case e.has("host_mem: true"):
		x.host = true
	case x.direct && (e.has("Bounce buffer") || e.has("Bounce-buffer") || e.has("through_bounce_buffer")):
		x.bounce = true
	default:
		return false
	}
	return true
}

func directionIn(word string) gds.Direction {
	switch word = strings.ToLower(word); {
	case strings.Contains(word, "read"):
		return gds.Read
	case strings.Contains(word, "write"):
		return gds.Write
	default:
		return gds.Unstated
	}
}

func (p *processState) callLine(t *threadState, direction gds.Direction, event string) bool {
	if event != "invoked" && event != "done" {
		return false
	}
	p.endTransfer(t)
	if t.call != "" {
		p.open[t.call]--
		if event == "done" {
			p.calls[t.call]++
		}
	}
	t.call, t.hostCall = "", false
	if event == "invoked" {
		t.call = direction
		p.open[direction]++
	}
	return true
}

func (p *processState) errorLine(t *threadState, e entry) bool {
	t.transfer.errored = true
	fatal := e.has("IOCTL failed io-type") || e.has("cufile_posix_read failed") || e.has("cufile_posix_write failed") ||
		e.has("io_submit failed") || e.has("invalid filehandle to cuFile")
	switch {
	case !fatal:
	case t.transfer.begun:
		t.transfer.failed = true
	default:
		p.count(File{FileKey: FileKey{Direction: directionIn(e.message)}, Tally: gds.Tally{Failed: gds.Amount{Ops: 1}}})
	}
	return fatal
}

// beginTransfer starts a piece. At DEBUG no line gives its direction, so that is taken from the
// calls in flight when they all agree.
func (p *processState) beginTransfer(t *threadState) {
	p.endTransfer(t)
	direction := t.call
	switch reads, writes := p.open[gds.Read] > 0, p.open[gds.Write] > 0; {
	case direction != "":
	case reads && !writes:
		direction = gds.Read
	case writes && !reads:
		direction = gds.Write
	default:
		direction = gds.Unstated
	}
	t.transfer = transfer{begun: true, key: FileKey{Direction: direction}, host: t.hostCall}
}

func (p *processState) submit(t *threadState, route gds.Route, rest, sizeLabel string) {
	if !t.transfer.begun {
		p.beginTransfer(t)
	}
	size, _ := numberAfter(rest, sizeLabel)
	t.transfer.route = route
	t.transfer.submitted += size
}

func (p *processState) posixDone(t *threadState, direction gds.Direction, rest string) {
	x := &t.transfer
	if !x.begun || x.key.Direction != direction && x.key.Direction != gds.Unstated {
		p.beginTransfer(t)
	}
	x.key.Direction = direction
	if fd, ok := numberAfter(rest, "fd:"); ok && x.key.Device == "" {
		x.key.Device = p.devices[fd]
	}
	result := wordAfter(rest, "result:") + wordAfter(rest, "ret:")
	if strings.HasPrefix(result, "-") {
		x.failed = true
		return
	}
	bytes, _ := numberAfter(result, "")
	x.posix = x.posix.Plus(gds.Amount{Ops: 1, Bytes: bytes})
}

func (p *processState) endTransfer(t *threadState) {
	x := t.transfer
	t.transfer = transfer{}
	if !x.begun {
		return
	}
	file := File{FileKey: x.key, Tally: x.tally()}
	if file.Direct.Any() {
		file.GPUBounce = x.bounce
		if x.route != "" {
			file.Routes = []gds.Route{x.route}
		}
	}
	p.count(file)
}

// tally judges one piece. Choosing the direct path is not enough: it must have been submitted to
// a direct route, or be closed by a line that says it was not compat.
func (x transfer) tally() gds.Tally {
	whole := gds.Amount{Ops: 1, Bytes: cmp.Or(x.length, x.submitted)}
	switch {
	case x.posix.Any():
		return gds.Tally{Compat: x.posix}
	case x.failed:
		return gds.Tally{Failed: gds.Amount{Ops: 1}}
	case x.host, x.chosen && !x.direct, x.staged && x.route == "":
		return gds.Tally{Compat: whole}
	case x.staged, x.errored && !x.finished:
		return gds.Tally{Unknown: whole}
	case x.route != "", x.direct && x.finished:
		return gds.Tally{Direct: whole}
	default:
		return gds.Tally{Unknown: whole}
	}
}

func (p *processState) count(f File) {
	if p.files[f.FileKey] == nil && len(p.files) >= maxFiles {
		f.Inode = 0
	}
	sum := p.files[f.FileKey]
	if sum == nil {
		sum = &File{FileKey: f.FileKey}
		p.files[f.FileKey] = sum
	}
	sum.Tally = sum.Plus(f.Tally)
	sum.Routes = gds.Union(sum.Routes, f.Routes...)
	sum.GPUBounce = sum.GPUBounce || f.GPUBounce
}

func (p *processState) listFiles() {
	// A call that returned with no piece logged took a path whose messages we do not know.
	pieces := map[gds.Direction]uint64{}
	for key, f := range p.files {
		pieces[key.Direction] += f.Direct.Ops + f.Compat.Ops + f.Failed.Ops + f.Unknown.Ops
	}
	for direction, calls := range p.calls {
		if seen := pieces[direction] + pieces[gds.Unstated]; uint64(calls) > seen {
			p.count(File{FileKey: FileKey{Direction: direction}, Tally: gds.Tally{Unknown: gds.Amount{Ops: uint64(calls) - seen}}})
		}
	}
	for _, f := range p.files {
		p.Files = append(p.Files, *f)
	}
	slices.SortFunc(p.Files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Inode, b.Inode), cmp.Compare(a.Direction, b.Direction))
	})
}
