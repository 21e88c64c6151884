/* A server in C, whose pthread pool an executor replaces. Both versions are
 * here, behind the same three functions. It answers each line "NUMBER\n" with
 * the number's square, and then runs its own clients against each version. */

#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <baton/c.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { kThreads = 4, kManyClients = 48 };

static void require(int ok, const char* what) {
  if (ok) return;
  fprintf(stderr, "%s failed\n", what);
  exit(EXIT_FAILURE);
}

/* The handler, which does not change. It blocks while its client is quiet. */
static void serve_connection(void* argument) {
  const int fd = (int)(intptr_t)argument;
  FILE* const in = fdopen(fd, "r");
  char line[32];
  require(in != NULL, "fdopen");
  while (fgets(line, sizeof line, in) != NULL) {
    const unsigned long number = strtoul(line, NULL, 10);
    const int size = snprintf(line, sizeof line, "%lu\n", number * number);
    if (send(fd, line, (size_t)size, MSG_NOSIGNAL) != size) break;
  }
  fclose(in);
}

/* Before: a fixed number of threads, and a pipe for their queue. */

static pthread_t threads[kThreads];
static int queue[2];

static void* work(void* unused) {
  void* connection = NULL;
  while (read(queue[0], &connection, sizeof connection) > 0) {
    serve_connection(connection);
  }
  return unused;
}

static void threads_start(void) {
  require(pipe(queue) == 0, "pipe");
  for (int i = 0; i < kThreads; ++i) {
    require(pthread_create(&threads[i], NULL, work, NULL) == 0, "a thread");
  }
}

static int threads_submit(void* connection) {
  return write(queue[1], &connection, sizeof connection) < 0;
}

static void threads_stop(void) {
  close(queue[1]);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  close(queue[0]);
}

/* After. */

static baton_executor* executor;

static void fibers_start(void) {
  baton_executor_options options = {sizeof options, .max_queued = 100};
  require(baton_executor_create(&options, &executor) == 0, "an executor");
}

static int fibers_submit(void* connection) {
  return baton_executor_schedule(executor, serve_connection, connection);
}

static void fibers_stop(void) { baton_executor_destroy(executor); }

/* Opens `clients` connections, and has each answered while all are open. */
static void run(int (*submit)(void*), int clients) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  struct sockaddr* const generic = (struct sockaddr*)&address;
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  require(bind(listener, generic, size) == 0 && listen(listener, 8) == 0 &&
              getsockname(listener, generic, &size) == 0,
          "listen");

  FILE* replies[kManyClients];
  for (int i = 0; i < clients; ++i) {
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(client, generic, size) == 0, "connect");
    const int accepted = accept(listener, NULL, NULL);
    require(accepted >= 0, "accept");
    require(submit((void*)(intptr_t)accepted) == 0, "submit");

    char line[32];
    dprintf(client, "%d\n", i);
    replies[i] = fdopen(client, "r");
    require(replies[i] != NULL && fgets(line, sizeof line, replies[i]) &&
                atoi(line) == i * i,
            "a request");
  }
  for (int i = 0; i < clients; ++i) fclose(replies[i]);
  close(listener);
}

int main(void) {
  /* One more client would wait for ever. */
  threads_start();
  run(threads_submit, kThreads);
  threads_stop();

  fibers_start();
  run(fibers_submit, kManyClients);
  fibers_stop();
  puts("baton works");
  return EXIT_SUCCESS;
}
