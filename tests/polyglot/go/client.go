package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "sandgate/gen/sandgate/v1"
)

const (
	chunkBytes     = 256 << 10
	reconnectDelay = 200 * time.Millisecond
	// Left alone, grpc-go grows its window to more output than a sandbox keeps for sending again.
	windowBytes = 4 << 20
	// A request with this boot id does nothing, and its refusal gives the real one.
	unknownBootID = "unknown"
)

// Client is a connection to one controller.
type Client struct {
	sandboxes   pb.SandboxesClient
	processes   pb.ProcessesClient
	files       pb.FilesClient
	retryWindow time.Duration
}

// Sandbox is a handle on one sandbox. Goroutines may share it.
type Sandbox struct {
	*Client
	ID     string
	bootID atomic.Pointer[string]
}

// Dial gives a client that tries each call again until it has made no progress for retryWindow.
func Dial(endpoint string, config *tls.Config, retryWindow time.Duration) (*Client, error) {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = reconnectDelay, time.Second
	conn, err := grpc.Dial(endpoint,
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithInitialWindowSize(windowBytes), grpc.WithInitialConnWindowSize(4*windowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}))
	return &Client{pb.NewSandboxesClient(conn), pb.NewProcessesClient(conn), pb.NewFilesClient(conn), retryWindow}, err
}

// retry is the whole of a client's recovery: it sends the same request again. bootID points at that
// field of the request, and progress at the count of bytes moved, for a call that has them.
func (s *Sandbox) retry(ctx context.Context, bootID *string, progress *uint64, attempt func() error) error {
	if bootID != nil {
		*bootID = *s.bootID.Load()
	}
	var mayHaveArrived bool
	var furthest uint64
	var deadline time.Time
	for {
		began := time.Now()
		err := attempt()
		if _, isRPC := status.FromError(err); err == nil || !isRPC {
			return err
		}
		info, retryInfo := details(err)

		// The sandbox has restarted. This attempt did nothing, but an earlier one may have.
		if current := info.GetMetadata()["boot_id"]; current != "" && bootID != nil {
			s.bootID.Store(&current)
			if mayHaveArrived || current == *bootID {
				return err
			}
			*bootID = current
			continue
		}

		// A failure with no ErrorInfo is the connection's.
		delay := reconnectDelay
		if retryInfo != nil {
			delay = retryInfo.RetryDelay.AsDuration()
		} else if info != nil {
			return err
		}
		// Progress starts the window anew. So does a longer attempt, such as a silent command's.
		if progress != nil && *progress > furthest {
			furthest, deadline = *progress, time.Now().Add(s.retryWindow)
		} else if deadline.IsZero() || time.Since(began) > s.retryWindow {
			deadline = time.Now().Add(s.retryWindow)
		} else if time.Now().After(deadline) {
			return err
		}
		mayHaveArrived = bootID == nil || *bootID != unknownBootID
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func details(err error) (info *errdetails.ErrorInfo, retryInfo *errdetails.RetryInfo) {
	for _, detail := range status.Convert(err).Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			info = detail
		case *errdetails.RetryInfo:
			retryInfo = detail
		}
	}
	return info, retryInfo
}

// send makes a unary call, with retries.
func send[Request, Reply any](ctx context.Context, s *Sandbox,
	rpc func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request, bootID *string) (reply Reply, err error) {
	err = s.retry(ctx, bootID, nil, func() error {
		reply, err = rpc(ctx, request)
		return err
	})
	return reply, err
}

// cleanUp makes a unary call for a caller whose own context may have ended.
func cleanUp[Request, Reply any](s *Sandbox, rpc func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) {
	ctx, stop := context.WithTimeout(context.Background(), 10*time.Second)
	defer stop()
	if _, err := send(ctx, s, rpc, request, nil); err != nil {
		log.Print("could not clean up: ", err)
	}
}

func randomID() string {
	id := make([]byte, 16)
	must(rand.Read(id))
	return fmt.Sprintf("%x", id)
}

// Create makes a sandbox. A spec with only an image is fully hardened.
func (c *Client) Create(ctx context.Context, spec *pb.SandboxSpec) (*Sandbox, error) {
	s, key := &Sandbox{Client: c}, randomID()
	reply, err := send(ctx, s, c.sandboxes.CreateSandbox, &pb.CreateSandboxRequest{Spec: spec, IdempotencyKey: key}, nil)
	if err != nil && ctx.Err() != nil {
		// The sandbox may exist although no answer came.
		cleanUp(s, c.sandboxes.Destroy, &pb.DestroyRequest{IdempotencyKey: key, Name: spec.Name})
	}
	return c.handle(reply.GetSandbox()), err
}

// Get gives a handle on a sandbox that exists.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	reply, err := send(ctx, &Sandbox{Client: c}, c.sandboxes.GetSandbox, &pb.GetSandboxRequest{SandboxId: id}, nil)
	return c.handle(reply.GetSandbox()), err
}

func (c *Client) handle(state *pb.Sandbox) *Sandbox {
	s, bootID := &Sandbox{Client: c, ID: state.GetId()}, state.GetBootId()
	if bootID == "" {
		bootID = unknownBootID
	}
	s.bootID.Store(&bootID)
	return s
}

// Destroy removes the sandbox with its files.
func (s *Sandbox) Destroy(ctx context.Context) (*pb.DestroyResponse, error) {
	return send(ctx, s, s.sandboxes.Destroy, &pb.DestroyRequest{SandboxId: s.ID}, nil)
}

// Run runs a command to its end, and gives up to 3 MiB of its output.
func (s *Sandbox) Run(ctx context.Context, command string) (*pb.RunResponse, error) {
	request := s.execRequest(command)
	reply, err := send(ctx, s, s.processes.Run, request, &request.BootId)
	if err != nil {
		s.cancel(request.ProcessId)
	}
	return reply, err
}

// Stream runs a command with input and output of any size. Stderr is merged into the output.
func (s *Sandbox) Stream(ctx context.Context, command string, in io.Reader, out io.Writer) (exit *pb.Exit, err error) {
	request := s.execRequest(command)
	request.KeepStdinOpen, request.MergeOutput = true, true
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var feeding bool
	feedErr := make(chan error, 1)
	err = s.retry(ctx, &request.BootId, &request.OutputOffset, func() error {
		events, err := s.processes.Exec(ctx, request)
		for err == nil && exit == nil {
			var event *pb.ProcessEvent
			switch event, err = events.Recv(); {
			case err == io.EOF:
				err = status.Error(codes.Unavailable, "the stream ended before the command did")
			case event.GetStarted() != nil && !feeding:
				feeding = true
				go func() {
					if err := s.feed(ctx, request.ProcessId, in); err != nil {
						feedErr <- err
						stop()
					}
				}()
			case event.GetStdout() != nil:
				request.OutputOffset += uint64(len(event.GetStdout().Data))
				_, err = out.Write(event.GetStdout().Data)
			case event.GetGap() != nil:
				err = fmt.Errorf("a gap in the output: %s", event.Note)
			default:
				exit = event.GetExit()
			}
		}
		return err
	})
	if err != nil {
		if len(feedErr) > 0 {
			err = <-feedErr
		}
		s.cancel(request.ProcessId)
	}
	return exit, err
}

// The grace keeps the command alive while its call is sent again.
func (s *Sandbox) execRequest(command string) *pb.ExecRequest {
	return &pb.ExecRequest{SandboxId: s.ID, Command: command, ProcessId: randomID(), DisconnectGrace: durationpb.New(time.Minute)}
}

// cancel ends a command that nobody waits for, which would otherwise run on for its grace.
func (s *Sandbox) cancel(processID string) {
	cleanUp(s, s.processes.Signal, &pb.SignalRequest{SandboxId: s.ID, ProcessId: processID, Cancel: true})
}

// feed writes a command's input. By the offset, the sandbox skips the bytes that it already has.
func (s *Sandbox) feed(ctx context.Context, processID string, in io.Reader) error {
	buffer := make([]byte, chunkBytes)
	for offset, atEnd := uint64(0), false; !atEnd; {
		length, err := in.Read(buffer)
		if atEnd = err == io.EOF; err != nil && !atEnd {
			return err
		}
		request := &pb.WriteStdinRequest{SandboxId: s.ID, ProcessId: processID, Offset: &offset, Data: buffer[:length], Close: atEnd}
		_, err = send(ctx, s, s.processes.WriteStdin, request, nil)
		if info, _ := details(err); info.GetReason() == "STDIN_CLOSED" {
			return nil // As in a pipeline, a command need not read all of its input.
		} else if err != nil {
			return err
		}
		offset += uint64(length)
	}
	return nil
}

// Signal sends a signal, by Linux's number, to a command and all that it started.
func (s *Sandbox) Signal(ctx context.Context, processID string, signal int32) (*pb.SignalResponse, error) {
	request := &pb.SignalRequest{SandboxId: s.ID, ProcessId: processID, Signal: signal, RequestId: randomID()}
	return send(ctx, s, s.processes.Signal, request, &request.BootId)
}

// Edit replaces the one occurrence of a text in a file.
func (s *Sandbox) Edit(ctx context.Context, path, oldText, newText string) (*pb.EditFileResponse, error) {
	request := &pb.EditFileRequest{SandboxId: s.ID, Path: path, OldText: oldText, NewText: newText, RequestId: randomID()}
	return send(ctx, s, s.files.EditFile, request, &request.BootId)
}

// Remove removes a file, a link or an empty directory.
func (s *Sandbox) Remove(ctx context.Context, path string) (*pb.RemovePathResponse, error) {
	request := &pb.RemovePathRequest{SandboxId: s.ID, Path: path, RequestId: randomID()}
	return send(ctx, s, s.files.RemovePath, request, &request.BootId)
}

// Download reads a file of any size in ranges, so a lost connection costs one range.
func (s *Sandbox) Download(ctx context.Context, path string, out io.Writer) error {
	length := uint64(1 << 20)
	for offset := uint64(0); ; offset += length {
		reply, err := send(ctx, s, s.files.ReadFile, &pb.ReadFileRequest{SandboxId: s.ID, Path: path, Offset: offset, Length: &length}, nil)
		if err == nil {
			_, err = out.Write(reply.Data)
		}
		if err != nil || uint64(len(reply.Data)) < length {
			return err
		}
	}
}

// Unpack sends a tar archive, to be unpacked below a directory. Each attempt sends all of it.
func (s *Sandbox) Unpack(ctx context.Context, archive io.ReaderAt, directory string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	buffer := make([]byte, chunkBytes)
	var sent uint64
	return s.retry(ctx, nil, &sent, func() error {
		stream, err := s.files.PutArchive(ctx)
		if err != nil {
			return err
		}
		for sent = 0; err == nil; sent += chunkBytes {
			var length int
			if length, err = archive.ReadAt(buffer, int64(sent)); err != nil && err != io.EOF {
				return err
			}
			if stream.Send(&pb.PutArchiveRequest{SandboxId: s.ID, Path: directory, Data: buffer[:length]}) != nil {
				break // CloseAndRecv gives the cause.
			}
		}
		reply, err := stream.CloseAndRecv()
		if len(reply.GetFailures()) > 0 {
			return errors.New(reply.Failures[0].Error.Message)
		}
		return err
	})
}
