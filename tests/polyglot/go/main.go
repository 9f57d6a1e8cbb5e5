// A Sandgate client on generated stubs alone. This file is its driver for the suite of link faults:
// it serves the requests that tests/faults/driver.py describes.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"time"

	pb "sandgate/gen/sandgate/v1"
)

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: example ENDPOINT CA_FILE CERT_FILE KEY_FILE RETRY_SECONDS")
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(os.Args[2])))
	config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(os.Args[3], os.Args[4]))}
	d := driver{client: must(Dial(os.Args[1], config, must(time.ParseDuration(os.Args[5]+"s"))))}

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		words := strings.Split(lines.Text(), "\t")
		if value, err := d.serve(ctx, words[0], words[1:]); err == nil {
			fmt.Printf("ok\t%v\n", value)
		} else if ctx.Err() != nil {
			fmt.Println("cancelled\t")
		} else {
			fmt.Printf("error\t%q\n", err)
		}
		stop()
	}
}

type driver struct {
	client    *Client
	sandbox   *Sandbox
	processID string
}

func (d *driver) serve(ctx context.Context, verb string, args []string) (value any, err error) {
	switch verb {
	case "create":
		d.sandbox, err = d.client.Create(ctx, &pb.SandboxSpec{Image: args[0]})
		return d.sandbox.ID, err
	case "open":
		d.sandbox, err = d.client.Get(ctx, args[0])
		return "", err
	case "destroy":
		return d.sandbox.Destroy(ctx)
	case "run":
		reply, err := d.sandbox.Run(ctx, args[0])
		if err != nil {
			return nil, err
		}
		return reply.Exit.Code, os.WriteFile(args[1], reply.Stdout, 0o644)
	case "stream":
		out, in := must(os.OpenFile(args[1], os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)), must(os.Open(args[2]))
		defer out.Close()
		defer in.Close()
		exit, err := d.sandbox.Stream(ctx, args[0], in, out)
		return exit.GetCode(), err
	case "attach":
		d.processID = args[0]
		return "", nil
	case "signal":
		return d.sandbox.Signal(ctx, d.processID, int32(must(strconv.Atoi(args[0]))))
	case "edit":
		reply, err := d.sandbox.Edit(ctx, args[0], args[1], args[2])
		return reply.GetOccurrences(), err
	case "remove":
		return d.sandbox.Remove(ctx, args[0])
	case "upload_dir":
		archive := must(exec.Command("tar", "-c", "-C", args[0], ".").Output())
		return "", d.sandbox.Unpack(ctx, bytes.NewReader(archive), args[1])
	case "download":
		out := must(os.Create(args[1]))
		defer out.Close()
		return "", d.sandbox.Download(ctx, args[0], out)
	}
	return nil, fmt.Errorf("unknown request %s", verb)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
