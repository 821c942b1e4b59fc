// Frames go to FFmpeg as raw pixels in IVF, the simplest container that has timestamps.
#include <sys/socket.h>

#include <cmath>

#include "core/check.h"
#include "core/platform/file.h"
#include "ferrule/video.h"
#include "formats/picture/codecs.h"
#include "formats/video/ffmpeg.h"

namespace ferrule {
namespace {

using picture::little_endian;

std::string arguments_for(double pixel_aspect) {
  // The first four frames give the nominal frame rate, however large they are.
  return text(
      "-protocol_whitelist pipe -probesize 2G -fpsprobesize 4 -f ivf -c:v rawvideo -i pipe:0 "
      "-fps_mode passthrough -enc_time_base 1:{} -vf pad=ceil(iw/2)*2:ceil(ih/2)*2,"
      "scale=out_color_matrix=bt709,format=yuv420p,setsar={:f}:max=1000 -colorspace bt709 "
      "-c:v libx264 -preset veryfast -crf 20 -f mp4 -y file:/dev/stdout",
      video::kTicksPerSecond, pixel_aspect);
}

std::string ivf_header(const Shape& shape) {
  constexpr int64_t kSize = 32;
  std::string header = "DKIF" + little_endian(0, 2) + little_endian(kSize, 2) + "RGB\x18" +
                       little_endian(shape[1], 2) + little_endian(shape[0], 2) +
                       little_endian(video::kTicksPerSecond, 4) + little_endian(1, 4);
  header.resize(kSize);
  return header;
}

}  // namespace

class VideoWriter::Encoder {
 public:
  explicit Encoder(const std::filesystem::path& path) : name_(path.string()), file_(path) {}

  void write(const VideoFrame& frame) {
    const Tensor pixels = to_rgb(frame.picture);
    if (!ffmpeg_) {
      shape_ = pixels.shape();
      ffmpeg_.emplace(arguments_for(frame.pixel_aspect), frames_.theirs.get(), file_.descriptor());
      frames_.theirs = video::Descriptor();
      send(ivf_header(shape_));
    }
    if (pixels.shape() != shape_) {
      fail<InputError>("cannot write {}: a frame is {}, but the first was {}", name_,
                       pixels.shape(), shape_);
    }
    ticks_ = std::max<int64_t>(ticks_ + 1, std::llround(frame.seconds * video::kTicksPerSecond));
    send(little_endian(pixels.size(), 4) + little_endian(ticks_, 8));
    send({static_cast<const char*>(pixels.data()), pixels.bytes()});
  }

  void commit() {
    if (!ffmpeg_) fail<InputError>("cannot write {}: there are no frames", name_);
    shutdown(frames_.ours.get(), SHUT_WR);
    // FFmpeg's status can be 0 after a write that failed.
    if (!ffmpeg_->wait() || !ffmpeg_->errors().empty()) fail_with_errors();
    file_.commit();
  }

 private:
  void send(std::string_view bytes) {
    if (ffmpeg_->send(frames_.ours, bytes)) return;
    ffmpeg_->wait();
    fail_with_errors();
  }

  [[noreturn]] void fail_with_errors() const {
    fail<Error>("cannot write {}: {}", name_, ffmpeg_->errors());
  }

  std::string name_;
  AtomicFile file_;
  video::Channel frames_;
  // It starts with the first frame.
  std::optional<video::Ffmpeg> ffmpeg_;
  Shape shape_;
  int64_t ticks_ = -1;
};

VideoWriter::VideoWriter(const std::filesystem::path& path)
    : encoder_(std::make_unique<Encoder>(path)) {}

VideoWriter::~VideoWriter() = default;

void VideoWriter::write(const VideoFrame& frame) { encoder_->write(frame); }
void VideoWriter::commit() { encoder_->commit(); }

}  // namespace ferrule
