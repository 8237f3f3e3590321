package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

const (
	namespace = "shop"
	beat      = 500 * time.Millisecond
	window    = 3 * time.Second
)

func configMap(name, secret, template string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{renderLabel: "true"}},
		Data:       map[string]string{"secret": secret, "template": template},
	}
}

func login(name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string][]byte{"user": []byte("app")},
	}
}

// step is one thing that happens to the cluster.
type step struct {
	says string
	does func() error
	then time.Duration
}

func demonstrate(ctx context.Context, out io.Writer) error {
	client, account := fake.NewClientset(login("db")), newAccount(out)
	var refusals atomic.Int32
	client.PrependReactor("create", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
		return refusals.Add(-1) >= 0, nil, apierrors.NewTooManyRequests("the server is busy", 0)
	})
	create := func(cm *corev1.ConfigMap) error {
		_, err := client.CoreV1().ConfigMaps(namespace).Create(ctx, cm, metav1.CreateOptions{})
		return err
	}

	_, err := play(ctx, client, account,
		step{"A new ConfigMap gets its child Secret; the child's arrival needs nothing more.", func() error {
			return create(configMap("web", "db", "user={{.user}}"))
		}, beat},
		step{"This template does not parse, so a retry cannot help.", func() error {
			return create(configMap("typo", "db", "user={{.user"))
		}, beat},
		step{"The API server refuses three writes. That is one Warning, not three.", func() error {
			refusals.Store(3)
			return create(configMap("cart", "db", "user={{.user}}"))
		}, beat},
		step{"This one needs a Secret that does not exist.", func() error {
			return create(configMap("mail", "smtp", "user={{.user}}"))
		}, beat},
		step{"The Secret appears, which ends the wait early.", func() error {
			return client.Tracker().Add(login("smtp"))
		}, beat},
	)
	if err != nil {
		return err
	}
	last, err := play(ctx, client, account,
		step{fmt.Sprintf("The controller restarts. Its four objects are spread over %v, and a new one does not wait.", window), func() error {
			return create(configMap("urgent", "db", "user={{.user}}"))
		}, window + beat},
	)
	if err != nil {
		return err
	}
	account.say("The queue says why a key ran and what it wrote.")
	account.print(strings.TrimSpace(last.queue.Explain(cache.NewObjectName(namespace, "urgent"))))
	return nil
}

// play runs a new controller for as long as the steps take, and returns it stopped.
func play(ctx context.Context, client *fake.Clientset, account *account, steps ...step) (*controller, error) {
	c, err := newController(client, account, window)
	if err != nil {
		return nil, err
	}
	defer c.stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := c.start(ctx); err != nil {
		return nil, err
	}

	worker := make(chan error, 1)
	for i, s := range steps {
		account.say(s.says)
		if i == 0 {
			go func() { worker <- account.run(ctx, c) }()
		}
		if err = s.does(); err != nil {
			break
		}
		select {
		case <-time.After(s.then):
		case <-ctx.Done():
		}
	}
	cancel()
	return c, errors.Join(err, <-worker)
}
