// A Sandgate client on generated stubs alone. It creates a sandbox, uploads a file, streams a
// command that transforms it, downloads the result, and destroys the sandbox.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	pb "sandgate/gen/sandgate/v1"
)

const chunkBytes = 256 << 10

var (
	endpoint = flag.String("endpoint", "127.0.0.1:7464", "the controller's address")
	caFile   = flag.String("ca", "ca.pem", "the authority that signed the controller's certificate")
	certFile = flag.String("cert", "cert.pem", "this client's certificate")
	keyFile  = flag.String("key", "key.pem", "this client's key")
	image    = flag.String("image", "python:3.13-slim", "the sandbox's image")
	command  = flag.String("command", "sort input > output", "reads the file `input`, writes `output`")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: go run . [flags] INPUT OUTPUT")
	}
	if err := run(context.Background(), flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, input, output string) (err error) {
	conn, err := connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	sandboxes, files := pb.NewSandboxesClient(conn), pb.NewFilesClient(conn)

	// A spec with only an image is fully hardened.
	spec := &pb.SandboxSpec{Image: *image}
	created, err := sandboxes.CreateSandbox(ctx, &pb.CreateSandboxRequest{Spec: spec})
	if err != nil {
		return err
	}
	id := created.Sandbox.Id
	defer func() {
		_, destroyErr := sandboxes.Destroy(ctx, &pb.DestroyRequest{SandboxId: id})
		if err == nil {
			err = destroyErr
		}
	}()

	if err := upload(ctx, files, id, input, "input"); err != nil {
		return err
	}
	if err := stream(ctx, pb.NewProcessesClient(conn), id); err != nil {
		return err
	}
	return download(ctx, files, id, "output", output)
}

func connect() (*grpc.ClientConn, error) {
	identity, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(*caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s holds no certificate", *caFile)
	}
	config := &tls.Config{Certificates: []tls.Certificate{identity}, RootCAs: roots}
	return grpc.Dial(*endpoint, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

func upload(ctx context.Context, files pb.FilesClient, id, local, remote string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	call, err := files.PutFiles(ctx)
	if err != nil {
		return err
	}
	header := &pb.EntryHeader{Path: remote}
	for last := false; !last; header = nil {
		chunk := make([]byte, chunkBytes)
		length, err := file.Read(chunk)
		if last = err == io.EOF; err != nil && !last {
			return err
		}
		parts := []*pb.EntryPart{{Header: header, Data: chunk[:length], Last: last}}
		if call.Send(&pb.PutFilesRequest{SandboxId: id, Parts: parts}) != nil {
			break // CloseAndRecv gives the cause.
		}
	}
	reply, err := call.CloseAndRecv()
	if err == nil && len(reply.Failures) > 0 {
		return errors.New(reply.Failures[0].Error.Message)
	}
	return err
}

func stream(ctx context.Context, processes pb.ProcessesClient, id string) error {
	events, err := processes.Exec(ctx, &pb.ExecRequest{SandboxId: id, Command: *command})
	if err != nil {
		return err
	}
	for {
		event, err := events.Recv()
		if err != nil {
			return fmt.Errorf("the stream ended before the command did: %w", err)
		}
		switch event := event.Event.(type) {
		case *pb.ProcessEvent_Stdout:
			os.Stdout.Write(event.Stdout.Data)
		case *pb.ProcessEvent_Stderr:
			os.Stderr.Write(event.Stderr.Data)
		case *pb.ProcessEvent_Exit:
			if event.Exit.Code != 0 {
				return fmt.Errorf("the command exited with %d", event.Exit.Code)
			}
			return nil
		}
	}
}

func download(ctx context.Context, files pb.FilesClient, id, remote, local string) error {
	call, err := files.GetFiles(ctx, &pb.GetFilesRequest{SandboxId: id, Paths: []string{remote}})
	if err != nil {
		return err
	}
	var content []byte
	for {
		reply, err := call.Recv()
		if err != nil {
			return fmt.Errorf("the stream ended before the file did: %w", err)
		}
		for _, part := range reply.Parts {
			if part.Error != nil {
				return errors.New(part.Error.Message)
			}
			content = append(content, part.Data...)
			if part.Last {
				return os.WriteFile(local, content, 0o644)
			}
		}
	}
}
