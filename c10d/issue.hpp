// The function that makes one of a launch's calls to libferry. Its first argument is the call's
// index. An Issue only refers to the function, which costs a small call nothing.
#pragma once

#include <c10/util/FunctionRef.h>
#include <ferry.h>

#include <functional>

namespace ferry {

class Issue {
public:
    using Signature = ferry_result(size_t, ferry_comm *, ferry_options &);

    template <typename Function>
    Issue(const Function &function)
        : call_(function), function_(&function), copy_([](const void *from) {
              return std::function<Signature>(*static_cast<const Function *>(from));
          }) {}

    ferry_result operator()(size_t call, ferry_comm *comm, ferry_options &options) const {
        if (isUsed_)
            *isUsed_ = true;
        return call_(call, comm, options);
    }

    void noteUseIn(bool &isUsed) { isUsed_ = &isUsed; }
    // Returns a copy for a deferred call. So a collective's function must capture by value.
    std::function<Signature> keep() const { return copy_(function_); }

private:
    c10::function_ref<Signature> call_;
    const void *function_;
    std::function<Signature> (*copy_)(const void *);
    bool *isUsed_ = nullptr;
};

} // namespace ferry
