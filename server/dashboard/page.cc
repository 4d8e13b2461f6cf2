#include "server/dashboard/page.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "compiler/base/embed.h"

EMBED(page_html, OPSMITH_PAGE "/index.html")
EMBED(page_style, OPSMITH_PAGE "/style.css")
EMBED(page_dom, OPSMITH_PAGE "/dom.js")
EMBED(page_format, OPSMITH_PAGE "/format.js")
EMBED(page_charts, OPSMITH_PAGE "/charts.js")
EMBED(page_views, OPSMITH_PAGE "/views.js")
EMBED(page_main, OPSMITH_PAGE "/main.js")

namespace opsmith {
namespace {

// As a Content-Security-Policy names an inline script or style.
std::string hash_of(std::string_view text) {
  unsigned char digest[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest);
  unsigned char base64[2 * SHA256_DIGEST_LENGTH];
  EVP_EncodeBlock(base64, digest, sizeof digest);
  return fmt::format("'sha256-{}'", reinterpret_cast<const char*>(base64));
}

// JSON has '<' only in strings, and without one nothing can end the element that holds it.
std::string without_tags(std::string_view json) {
  std::string safe;
  for (const char letter : json) letter == '<' ? safe += "\\u003c" : safe += letter;
  return safe;
}

}  // namespace

std::string dashboard_page(std::string_view documents) {
  const std::string script =
      fmt::format("{}{}{}{}{}", page_dom_bytes(), page_format_bytes(), page_charts_bytes(),
                  page_views_bytes(), page_main_bytes());
  const std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; img-src data:; connect-src {}; "
      "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; "
      "trusted-types 'none'",
      hash_of(script), hash_of(page_style_bytes()), documents == "null" ? "'self'" : "'none'");
  return fmt::format(fmt::runtime(page_html_bytes()), fmt::arg("policy", policy),
                     fmt::arg("style", page_style_bytes()), fmt::arg("script", script),
                     fmt::arg("documents", without_tags(documents)));
}

}  // namespace opsmith
