#include "base/digest.hpp"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <memory>
#include <stdexcept>

namespace semel {
namespace {

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Sha256 digest_parts(std::size_t count, const auto& part_at) {
  // Fetching the algorithm costs more than hashing a small request, so each thread does it once.
  thread_local const std::unique_ptr<EVP_MD, decltype(&EVP_MD_free)> algorithm(EVP_MD_fetch(nullptr, "SHA256", nullptr),
                                                                               EVP_MD_free);
  thread_local const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool ok = EVP_DigestInit_ex2(context.get(), algorithm.get(), nullptr) == 1;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view part = part_at(i);
    ok = ok && EVP_DigestUpdate(context.get(), part.data(), part.size()) == 1;
  }
  Sha256 digest{};
  ok = ok && EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) == 1;
  if (!ok) throw std::runtime_error("OpenSSL could not compute SHA-256");
  return digest;
}

}  // namespace

Sha256 sha256(std::initializer_list<std::string_view> parts) {
  return digest_parts(parts.size(), [&](std::size_t i) { return parts.begin()[i]; });
}

Sha256 sha256(std::size_t count, const std::function<std::string_view(std::size_t)>& part) {
  return digest_parts(count, part);
}

std::string hmac(Hash hash, std::string_view key, std::initializer_list<std::string_view> parts) {
  using Context = std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)>;
  const auto make = [](std::string name) {
    const std::unique_ptr<EVP_MAC, decltype(&EVP_MAC_free)> algorithm(EVP_MAC_fetch(nullptr, "HMAC", nullptr),
                                                                      EVP_MAC_free);
    Context made(EVP_MAC_CTX_new(algorithm.get()), EVP_MAC_CTX_free);
    const std::array parameters{OSSL_PARAM_construct_utf8_string("digest", name.data(), 0), OSSL_PARAM_construct_end()};
    EVP_MAC_CTX_set_params(made.get(), parameters.data());
    return made;
  };
  thread_local const std::array contexts{make("SHA1"), make("SHA256"), make("SHA512")};
  auto* context = contexts.at(static_cast<std::size_t>(hash)).get();
  // A null key would mean the last one again.
  bool ok = EVP_MAC_init(context, unsigned_bytes(key.empty() ? "" : key), key.size(), nullptr) == 1;
  for (const auto part : parts) ok = ok && EVP_MAC_update(context, unsigned_bytes(part), part.size()) == 1;
  std::array<unsigned char, EVP_MAX_MD_SIZE> code{};
  std::size_t size = 0;
  if (!ok || EVP_MAC_final(context, code.data(), &size, code.size()) != 1) {
    throw std::runtime_error("OpenSSL could not compute an HMAC");
  }
  return {code.begin(), code.begin() + size};
}

bool secrets_equal(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, 0);
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), unsigned_bytes(bytes), static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('=') + 1);
  const auto padded = std::string(text).append((4 - (text.size() % 4)) % 4, '=');
  std::string bytes(padded.size(), 0);
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), unsigned_bytes(padded),
                      static_cast<int>(padded.size())) < 0) {
    return std::nullopt;
  }
  bytes.resize(text.size() * 3 / 4);
  return bytes;
}

std::int64_t random_number() {
  thread_local std::array<std::int64_t, 64> numbers{};
  thread_local std::size_t unused = 0;
  if (unused == 0) {
    fill_random(std::as_writable_bytes(std::span(numbers)));
    unused = numbers.size();
  }
  return numbers[--unused];
}

void fill_random(std::span<std::byte> out) {
  if (RAND_bytes(reinterpret_cast<unsigned char*>(out.data()), static_cast<int>(out.size())) != 1) {
    throw std::runtime_error("OpenSSL has no source of random bytes");
  }
}

}  // namespace semel
