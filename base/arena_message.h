// A protobuf message that is safe to destroy after an allocation has failed. Not installed.
#pragma once

#include <google/protobuf/arena.h>

namespace gradgraph {

/// Protobuf counts an element before it allocates it, so the destructor of a message on the heap
/// may then crash. An arena runs no such destructor.
template <class Message>
class ArenaMessage {
 public:
  Message& operator*() { return *message_; }
  Message* operator->() { return message_; }

 private:
  google::protobuf::Arena arena_;
  Message* message_ = google::protobuf::Arena::Create<Message>(&arena_);
};

}  // namespace gradgraph
