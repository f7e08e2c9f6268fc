package output

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// Check is the table that gdscheck -p prints. It can show that a host is capable, never that any
// I/O was direct: "supports GDS" and "Platform verification succeeded" appear on every host.
type Check struct {
	Version  gds.Version
	NvidiaFS gds.Version
	GPUs     []string
	Kernel   string
	Storage  []Storage
	Findings []gds.Finding
	// Unusable says that something rules out every route that the table offers.
	Unusable bool
}

// Storage is one row of the table. It has no routes when cuFile can only fall back.
type Storage struct {
	Name   string      `json:"name"`
	Routes []gds.Route `json:"routes"`
}

// Capable says whether any storage has a direct route. A table cut before its last row cannot say no.
func (c Check) Capable() gds.Answer {
	switch {
	case c.Unusable:
		return gds.No
	case slices.ContainsFunc(c.Storage, func(s Storage) bool { return len(s.Routes) > 0 }):
		return gds.Yes
	case len(c.Storage) >= rowsInOldestTable:
		return gds.No
	default:
		return gds.Unsure
	}
}

const rowsInOldestTable = 9

// storageRows gives the route that "Supported" means on each row.
var storageRows = map[string]gds.Route{
	"NVMe": gds.NvidiaFS, "NVMe P2PDMA": gds.P2PDMA, "NVMeOF": gds.NvidiaFS, "SCSI": gds.NvidiaFS,
	"ScaleFlux CSD": gds.NvidiaFS, "NVMesh": gds.NvidiaFS, "DDN EXAScaler": gds.NvidiaFS, "LUSTRE": gds.NvidiaFS,
	"NFS": gds.NvidiaFS, "BeeGFS": gds.NvidiaFS, "ScaTeFS": gds.NvidiaFS, "VIRTIOFS": gds.P2PDMA,
	"IBM Spectrum Scale": gds.RDMA, "GPFS": gds.RDMA, "WekaFS": gds.RDMA, "WEKAFS": gds.RDMA,
}

var (
	checkGPU    = regexp.MustCompile(`^GPU index \d+ (.+?)(?: bar:|: Model Not Supported)`)
	checkKernel = regexp.MustCompile(`Arch: \w+\(Linux (\S+)\)`)
	checkModes  = regexp.MustCompile(`^(Supported|Unsupported|[01]$|.*driver support OK|(p2pdma|c2c|nvfs|dmabuf|compat|\w*peermem)\b)`)
)

type checkParser struct{ checks []Check }

func (p *checkParser) current() *Check {
	if len(p.checks) == 0 {
		p.checks = append(p.checks, Check{})
	}
	return &p.checks[len(p.checks)-1]
}

func (p *checkParser) take(line string) bool {
	key, value, _ := strings.Cut(line, ":")
	key, value = strings.Join(strings.Fields(key), " "), strings.TrimSpace(value)
	supported, isRow := storageRows[key]
	switch {
	case strings.HasPrefix(key, "GDS release version"):
		p.checks = append(p.checks, Check{Version: gds.Version(value)})
	case key == "nvidia_fs version":
		p.current().NvidiaFS = gds.Version(wordAfter(value, ""))
	case isRow && checkModes.MatchString(value):
		p.current().addRow(strings.TrimSuffix(key, " P2PDMA"), routesIn(key, value, supported))
	case checkGPU.MatchString(line):
		p.current().addGPU(checkGPU.FindStringSubmatch(line)[1], line)
	case checkKernel.MatchString(line):
		p.current().Kernel = checkKernel.FindStringSubmatch(line)[1]
	case key == "properties.force_compat_mode" && (value == "true" || value == "1"):
		p.current().block(gds.ForcedCompat, line)
	case key == "Nvidia Driver Info Status" && strings.Contains(value, "only on"):
		if c := p.current(); c.NvidiaFS.AtLeast("2.18") {
			c.block(gds.ProprietaryDriver, line)
		}
	case strings.HasPrefix(line, "Found ACS enabled"):
		p.current().note(gds.ACS.Found(gds.Warning, line))
	case key == "IOMMU" && strings.Contains(strings.ToLower(value), "enabled"):
		p.current().note(gds.IOMMU.Found(gds.Warning, line))
	default:
		return false
	}
	return true
}

func routesIn(row, value string, supported gds.Route) []gds.Route {
	if strings.HasPrefix(value, "Supported") || value == "1" || strings.HasSuffix(value, "driver support OK") {
		return []gds.Route{supported}
	}
	routes := []gds.Route{}
	for mode := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
		switch {
		case mode == "nvfs":
			routes = gds.Union(routes, gds.NvidiaFS)
		case mode == "dmabuf" || strings.HasSuffix(mode, "peermem"):
			routes = gds.Union(routes, gds.RDMA)
		case mode == "p2pdma" || mode == "c2c":
			// On network file systems this word may only echo the configuration.
			if strings.HasPrefix(row, "NVMe") || row == "VIRTIOFS" {
				routes = gds.Union(routes, gds.P2PDMA)
			}
		}
	}
	return routes
}

func (c *Check) addRow(name string, routes []gds.Route) {
	if i := slices.IndexFunc(c.Storage, func(s Storage) bool { return s.Name == name }); i >= 0 {
		c.Storage[i].Routes = gds.Union(c.Storage[i].Routes, routes...)
		return
	}
	c.Storage = append(c.Storage, Storage{Name: name, Routes: routes})
}

func (c *Check) addGPU(model, line string) {
	c.GPUs = append(c.GPUs, model)
	if strings.Contains(line, "Model Not Supported") || strings.Contains(model, "GeForce") {
		c.note(gds.CannotPin.Found(gds.Warning, line))
	}
}

func (c *Check) note(f gds.Finding) { c.Findings = gds.AddFindings(c.Findings, f) }

func (c *Check) block(cause gds.Cause, line string) {
	c.Unusable = true
	c.note(cause.Found(gds.Blocker, line))
}
