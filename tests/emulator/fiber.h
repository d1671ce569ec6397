// A fiber that runs one function over and over. ucontext makes its stack; switching is by the
// compiler's own jumps, because swapcontext and the sanitizer's longjmp each make a system call.
#pragma once

#include <ucontext.h>

#include <memory>

#if defined(JSR_SANITIZE)
#include <sanitizer/common_interface_defs.h>
#endif

#define JSR_SWITCHES __attribute__((noinline, no_sanitize_address))

namespace jsr::gpu {

class Fiber {
 public:
  explicit Fiber(void (*body)()) : body_(body), memory_(new char[kStackBytes]) {}

  // Runs the fiber until it suspends.
  JSR_SWITCHES void resume() {
    current_ = this;
    if (__builtin_setjmp(caller_)) return arrived(nullptr);
    leaving({memory_.get(), kStackBytes});
    if (started_) jump(own_);
    started_ = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = memory_.get();
    context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, start, 0);
    setcontext(&context);
  }

  JSR_SWITCHES static void suspend() {
    if (__builtin_setjmp(current_->own_)) return arrived(&caller_stack_);
    leaving(caller_stack_);
    jump(caller_);
  }

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  struct Stack {
    const void* bottom;
    size_t size;
  };

  JSR_SWITCHES static void jump(void** to) { __builtin_longjmp(to, 1); }

  static void start() {
    arrived(&caller_stack_);
    for (;;) current_->body_();
  }

#if defined(JSR_SANITIZE)
  static void leaving(Stack to) { __sanitizer_start_switch_fiber(nullptr, to.bottom, to.size); }
  static void arrived(Stack* from) {
    __sanitizer_finish_switch_fiber(nullptr, from ? &from->bottom : nullptr,
                                    from ? &from->size : nullptr);
  }
#else
  static void leaving(Stack) {}
  static void arrived(Stack*) {}
#endif

  static inline Fiber* current_;
  static inline void* caller_[5];
  static inline Stack caller_stack_;

  void (*body_)();
  std::unique_ptr<char[]> memory_;
  void* own_[5];
  bool started_ = false;
};

}  // namespace jsr::gpu
