#include "interrupts.hpp"

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <dlfcn.h>
#include <exception>
#include <mutex>
#include <semaphore.h>

#include <thread>
#include <unistd.h>

// PyTorch's bindings let this one class choose its Python type. Its own header needs Python's, and
// it is matched by name. A torch that lacked it would raise RuntimeError first.
struct _object; // NOLINT(bugprone-reserved-identifier): Python's name
namespace torch {
struct __attribute__((visibility("default"))) PyTorchError : std::exception {
    virtual _object *python_type() = 0;
    const char *what() const noexcept override { return msg.c_str(); }
    std::string msg;
};
} // namespace torch

namespace ferry {
namespace {

using Clock = std::chrono::steady_clock;

// Ample for a main thread that is running Python.
constexpr std::chrono::milliseconds kTimeToHandle(100);

struct Sigint {
    std::mutex mutex;
    std::atomic<void (*)(int)> pythonsHandler = nullptr;
    std::atomic<bool (*)()> handlerIsDefault = nullptr;
    std::atomic<bool> handlerHasChanged = false;
    std::atomic<pid_t> watchedProcess = 0;
    std::atomic<int> signalsNeeded = 1, unhandled = 0, announced = 0;
    std::atomic<Clock::time_point> arrivedAt;
    sem_t arrival;
} sigint;

template <typename Type> Type *inPython(const char *name) {
    return reinterpret_cast<Type *>(dlsym(RTLD_DEFAULT, name));
}

struct Interrupted final : torch::PyTorchError {
    explicit Interrupted(const std::string &message) { msg = message; }

    // Taking the signal keeps Python from raising a second time.
    _object *python_type() override {
        bool isWaiting = inPython<int()>("PyOS_InterruptOccurred")();
        return *inPython<_object *>(isWaiting ? "PyExc_KeyboardInterrupt" : "PyExc_RuntimeError");
    }
};

int noteHandled(void * /*unused*/) {
    sigint.unhandled = 0;
    return 0;
}

// Only while the main thread is stuck: one that is running may be shutting Python down.
void lookAtHandler() {
    std::this_thread::sleep_for(kTimeToHandle);
    if (sigint.unhandled && inPython<int()>("Py_IsInitialized")() &&
        sigint.handlerHasChanged.exchange(false))
        sigint.signalsNeeded = sigint.handlerIsDefault.load()() ? 1 : 2;
}

// Python runs pending calls when it runs handlers. A signal handler may not add one itself.
void announceSignals() {
    pthread_setname_np(pthread_self(), "ferry-sigint");
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    for (;;) {
        if (sem_wait(&sigint.arrival) != 0)
            continue;
        if (!inPython<int()>("Py_IsInitialized")() ||
            inPython<int(int (*)(void *), void *)>("Py_AddPendingCall")(noteHandled, nullptr) != 0)
            sigint.unhandled = 0;
        sigint.announced++;
        if (sigint.handlerHasChanged)
            lookAtHandler();
    }
}

void onSigint(int signal) {
    int error = errno;
    if (getpid() == sigint.watchedProcess) {
        sigint.arrivedAt = Clock::now();
        sigint.unhandled++;
        int before = sigint.announced;
        sem_post(&sigint.arrival);
        // Or Python could handle it, and be in its next wait before the pending call is there.
        for (int naps = 0; sigint.announced == before && naps < 500; naps++)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    sigint.pythonsHandler.load()(signal);
    errno = error;
}

// Gives whether it did so.
bool stepInFrontOfPython() {
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    if (!sigint.pythonsHandler || action.sa_handler != sigint.pythonsHandler)
        return false;
    action.sa_handler = onSigint;
    return sigaction(SIGINT, &action, nullptr) == 0;
}

} // namespace

void watchForInterrupts(bool (*handlerIsDefault)()) {
    bool isDefault = handlerIsDefault();
    sigint.handlerIsDefault = handlerIsDefault;
    std::lock_guard lock(sigint.mutex);
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    bool isPlainFunction = !(action.sa_flags & SA_SIGINFO) && action.sa_handler != SIG_DFL &&
                           action.sa_handler != SIG_IGN;
    if (!sigint.pythonsHandler && isPlainFunction)
        sigint.pythonsHandler = action.sa_handler;
    if (!sigint.pythonsHandler || !inPython<void>("Py_AddPendingCall"))
        return;
    if (sigint.watchedProcess != getpid()) {
        sem_init(&sigint.arrival, 0, 0);
        std::thread(announceSignals).detach();
        sigint.unhandled = 0;
        sigint.watchedProcess = getpid();
    }
    sigint.signalsNeeded = isDefault ? 1 : 2;
    stepInFrontOfPython();
}

bool isInterrupted(void * /*context*/) {
    if (sigint.watchedProcess != getpid())
        return false;
    // signal.signal() has been called since.
    if (stepInFrontOfPython()) {
        sigint.signalsNeeded = 2;
        sigint.handlerHasChanged = true;
    }
    return sigint.unhandled >= sigint.signalsNeeded &&
           Clock::now() - sigint.arrivedAt.load() > kTimeToHandle;
}

void withoutGil(c10::function_ref<void()> action) {
    auto *holdsGil = inPython<int()>("PyGILState_Check");
    void *state = holdsGil && holdsGil() ? inPython<void *()>("PyEval_SaveThread")() : nullptr;
    auto restore = c10::make_scope_exit([&] {
        if (state)
            inPython<void(void *)>("PyEval_RestoreThread")(state);
    });
    action();
}

void throwIfInterrupted(const std::string &message) {
    if (sigint.unhandled && sigint.signalsNeeded == 1)
        throw Interrupted(message);
}

} // namespace ferry
