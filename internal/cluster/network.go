package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
)

const loopback = "127.0.0.1"

// thisNetwork is equal in processes that share a loopback interface.
func thisNetwork() string {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return host.Live.Text("proc/sys/kernel/random/boot_id") + " " + namespace
}

// ownAddresses lists those at which another host might reach this one.
func ownAddresses() (addresses []string) {
	all, _ := net.InterfaceAddrs()
	for _, a := range all {
		if network, ok := a.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			addresses = append(addresses, network.IP.String())
		}
	}
	return addresses
}

// open listens for ranks: on loopback if the launcher says that all are on this host.
func open(c Config) (net.Listener, invitation, error) {
	i := invitation{Host: NodeName(), Network: thisNetwork(), Addresses: ownAddresses()}
	bind, port, err := net.SplitHostPort(c.Address)
	if err != nil {
		bind, port = c.Address, "0"
	}
	if bind != "" {
		i.Network, i.Addresses = "", []string{bind}
	} else if c.OneHost {
		bind, i.Addresses = loopback, nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(bind, port))
	if err != nil {
		return nil, i, err
	}
	i.Port = listener.Addr().(*net.TCPAddr).Port
	return listener, i, nil
}

// routes lists the addresses worth trying from here.
func (i invitation) routes() []string {
	switch i.Network {
	case "":
		return i.Addresses
	case thisNetwork():
		return []string{loopback}
	}
	own := ownAddresses() // such as Docker's bridge, which is alike on every host
	return slices.DeleteFunc(slices.Clone(i.Addresses), func(a string) bool { return slices.Contains(own, a) })
}

// dial tries rank 0's addresses, each a little after the last, and returns the first that proves to be rank 0.
func (i invitation) dial(ctx context.Context, patience time.Duration) (net.Conn, error) {
	config, err := secure(i.Token)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	routes := i.routes()
	won, failed := make(chan net.Conn), make(chan error, len(routes))
	for n, address := range routes {
		defer time.AfterFunc(time.Duration(n)*100*time.Millisecond, func() {
			conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", net.JoinHostPort(address, strconv.Itoa(i.Port)))
			if err != nil {
				failed <- err
				return
			}
			select {
			case won <- conn:
			case <-ctx.Done():
				failed <- errors.Join(ctx.Err(), conn.Close())
			}
		}).Stop()
	}
	err = errors.New("it has no address that leads there from here")
	for range routes {
		select {
		case conn := <-won:
			return conn, nil
		case err = <-failed:
		}
	}
	return nil, err
}
