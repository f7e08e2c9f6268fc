package telemetry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"regexp"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/host"
)

// wear is the bytes that a drive was sent, and that it wrote to its flash.
type wear struct{ host, media float64 }

var namespace = regexp.MustCompile(`^nvme[0-9]+n[0-9]+`)

// drives lists the NVMe namespaces under the mounts, through RAID and LVM.
func (w *Watch) drives() (drives []string) {
	var descend func(name string)
	descend = func(name string) {
		if drive := namespace.FindString(name); drive != "" && !slices.Contains(drives, drive) {
			drives = append(drives, drive)
		}
		for _, below := range w.root.Names("sys/class/block", name, "slaves") {
			descend(below)
		}
	}
	for _, d := range w.disks() {
		descend(d.Name)
	}
	return drives
}

func (w *Watch) amplification(unmeasured map[string]string) (signals []result.Signal) {
	reason := "it needs root and a local NVMe drive that keeps the OCP SMART log"
	for _, drive := range w.drives() {
		before, counted := w.wear[drive]
		if after, err := readWear(w.root, drive); counted && err == nil {
			reason = "the drive did not update its counters during the phase; run for longer"
			if after.host > before.host && after.media > before.media {
				signals = append(signals, result.Signal{
					Name: "write-amplification", Source: drive, Unit: "count",
					Mean: (after.media - before.media) / (after.host - before.host),
				})
			}
		}
	}
	if signals == nil {
		unmeasured["write-amplification"] = reason
	}
	return signals
}

func readWear(root host.Root, drive string) (wear, error) {
	const healthLog, ocpLog = 0x02, 0xc0
	fd, err := unix.Open(root.Path("dev", drive), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return wear{}, err
	}
	defer unix.Close(fd)
	health, err := logPage(fd, healthLog)
	if err != nil {
		return wear{}, err
	}
	ocp, err := logPage(fd, ocpLog)
	if err != nil {
		return wear{}, err
	}
	return parseWear(health, ocp)
}

type page = [512]byte

// ocpGUID ends the OCP SMART log. Other drives use its page number for other things.
const ocpGUID = "\xc5\xaf\x10\x28\xea\xbf\xf2\xa4\x9c\x4f\x6f\x7c\xc9\x14\xd5\xaf"

func parseWear(health, ocp *page) (wear, error) {
	if !bytes.HasSuffix(ocp[:], []byte(ocpGUID)) {
		return wear{}, errors.New("not the OCP SMART log")
	}
	const dataUnit = 512_000
	return wear{host: float64(binary.LittleEndian.Uint64(health[48:])) * dataUnit, media: float64(binary.LittleEndian.Uint64(ocp[:]))}, nil
}

// adminCommand is struct nvme_passthru_cmd.
type adminCommand struct {
	opcode    uint8
	_         [3]uint8
	namespace uint32
	_         [2]uint64
	address   uint64
	_, length uint32
	words     [6]uint32 // command words 10 to 15
	_         [2]uint32
}

func logPage(fd int, id uint32) (*page, error) {
	const ioctlAdminCommand, getLogPage, allNamespaces = 0xc0484e41, 0x02, 0xffffffff
	const retainEvent = 1 << 15 // so that reading does not clear a warning meant for the administrator
	p := new(page)
	var pinner runtime.Pinner
	pinner.Pin(p)
	defer pinner.Unpin()
	command := adminCommand{
		opcode: getLogPage, namespace: allNamespaces, address: uint64(uintptr(unsafe.Pointer(p))), length: uint32(len(p)),
		words: [6]uint32{id | retainEvent | uint32(len(p)/4-1)<<16},
	}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlAdminCommand, uintptr(unsafe.Pointer(&command)))
	if errno != 0 {
		return nil, errno
	}
	if status != 0 {
		return nil, errors.New("the drive does not have this log")
	}
	return p, nil
}
