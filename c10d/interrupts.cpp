#include "interrupts.hpp"

#include "errors.hpp"

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <csignal>
#include <dlfcn.h>
#include <thread>

namespace ferry {
namespace {

using Clock = std::chrono::steady_clock;

// A main thread that is running Python handles a signal well within this time.
constexpr std::chrono::milliseconds kTimeToHandle(100);

struct Sigint {
    std::atomic<void (*)(int)> pythonsHandler = nullptr;
    std::atomic<int (*)(int)> setInterrupt = nullptr; // PyErr_SetInterruptEx
    std::atomic<bool (*)()> handlerIsDefault = nullptr;
    std::atomic<bool> handlerHasChanged = false;
    std::atomic<int> marker = 0, signalsNeeded = 1, unhandled = 0;
    std::atomic<Clock::time_point> arrivedAt;
} sigint;

// Looks up a symbol of Python's C API, so that the build needs none of Python's headers.
template <typename Type> Type *inPython(const char *name) {
    return reinterpret_cast<Type *>(dlsym(RTLD_DEFAULT, name));
}

// The marker's C handler. If it has been replaced, the script has taken that signal for itself.
void onMarker(int /*signal*/) {}

// Returns the signal's C handler, or SIG_DFL if that takes a siginfo_t.
auto handlerOf(int signal) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    return action.sa_flags & SA_SIGINFO ? SIG_DFL : action.sa_handler;
}

// Python runs the marker's handler just after SIGINT's, which shows that it has handled the signal.
// No real signal is sent for that, and PyErr_SetInterruptEx is safe in a signal handler.
void onSigint(int signal) {
    int error = errno;
    bool isWatched = handlerOf(sigint.marker) == onMarker;
    sigint.arrivedAt = Clock::now();
    sigint.unhandled += isWatched;
    sigint.pythonsHandler.load()(signal);
    if (isWatched)
        sigint.setInterrupt.load()(sigint.marker);
    errno = error;
}

// Returns true if Python's handler was installed, and this one has now replaced it.
bool replacePythonsHandler(int signal, void (*handler)(int)) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (!sigint.pythonsHandler || action.sa_handler != sigint.pythonsHandler)
        return false;
    action.sa_handler = handler;
    return sigaction(signal, &action, nullptr) == 0;
}

void askPythonAboutHandler() {
    if (inPython<int()>("Py_IsInitialized")())
        sigint.signalsNeeded = sigint.handlerIsDefault.load()() ? 1 : 2;
}

void *callAfterSignals(void *function, void *arguments, void * /*keywords*/) {
    int interrupted = sigint.unhandled && inPython<int()>("PyErr_CheckSignals")() != 0;
    if (interrupted &&
        inPython<void *()>("PyErr_Occurred")() != *inPython<void *>("PyExc_KeyboardInterrupt"))
        return nullptr;
    inPython<void()>("PyErr_Clear")();
    auto *call = inPython<void *(void *, const char *, ...)>("PyObject_CallFunction");
    return call(function, "iO", interrupted, arguments);
}

} // namespace

void watchForInterrupts(int marker, bool (*handlerIsDefault)()) {
    sigint.marker = marker;
    sigint.handlerIsDefault = handlerIsDefault;
    sigint.setInterrupt = inPython<int(int)>("PyErr_SetInterruptEx");
    sigint.signalsNeeded = handlerIsDefault() ? 1 : 2;
    sigint.unhandled = 0; // a forked child inherits the count, but not the signal
    // Python has one C handler for all signals, and has just installed it for the marker.
    sigint.pythonsHandler = handlerOf(marker);
    replacePythonsHandler(marker, onMarker);
    replacePythonsHandler(SIGINT, onSigint);
}

void noteSignalsHandled() {
    sigint.unhandled = 0;
}

bool isInterrupted(void * /*context*/) {
    // Python's handler is back if the script has called signal.signal(). It may have done so inside
    // its own SIGINT handler, where the marker's handler has not run yet.
    if (replacePythonsHandler(SIGINT, onSigint)) {
        sigint.unhandled = 0;
        sigint.signalsNeeded = 2;
        sigint.handlerHasChanged = true;
    }
    if (!sigint.unhandled || Clock::now() - sigint.arrivedAt.load() <= kTimeToHandle)
        return false;
    // Asking takes the GIL, which libferry's thread must not wait for. It is safe only now, while
    // the main thread is stuck and so cannot be shutting Python down.
    if (sigint.handlerHasChanged.exchange(false))
        reasonIfThrown([] { std::thread(askPythonAboutHandler).detach(); });
    return sigint.unhandled >= sigint.signalsNeeded;
}

void *catchingInterrupts(void *function) {
    static struct { // a PyMethodDef, which is part of Python's stable ABI
        const char *name = "catching_interrupts";
        void *(*call)(void *, void *, void *) = callAfterSignals;
        int flags = 3; // METH_VARARGS | METH_KEYWORDS
        const char *doc = nullptr;
    } method;
    return inPython<void *(void *, void *, void *)>("PyCFunction_NewEx")(&method, function,
                                                                         nullptr);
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

} // namespace ferry
