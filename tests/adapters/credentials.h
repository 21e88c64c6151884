// A certificate for localhost and 127.0.0.1, made on the spot.

#ifndef BATON_TESTS_ADAPTERS_CREDENTIALS_H_
#define BATON_TESTS_ADAPTERS_CREDENTIALS_H_

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>

namespace baton::test {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct Credentials {
  Credentials() {
    X509* const x509 = certificate.get();
    X509_set_version(x509, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(x509), -3600);
    X509_gmtime_adj(X509_getm_notAfter(x509), 24 * 3600);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("test"),
                               -1, -1, 0);
    X509_set_issuer_name(x509, X509_get_subject_name(x509));
    X509_set_pubkey(x509, key.get());
    const Owned<X509_EXTENSION> names(
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name,
                            "DNS:localhost,IP:127.0.0.1"),
        &X509_EXTENSION_free);
    X509_add_ext(x509, names.get(), -1);
    X509_sign(x509, key.get(), EVP_sha256());
    SSL_CTX_use_certificate(server.get(), x509);
    SSL_CTX_use_PrivateKey(server.get(), key.get());
    X509_STORE_add_cert(SSL_CTX_get_cert_store(client.get()), x509);
  }

  Owned<EVP_PKEY> key{EVP_EC_gen("P-256"), &EVP_PKEY_free};
  Owned<X509> certificate{X509_new(), &X509_free};
  Owned<SSL_CTX> server{SSL_CTX_new(TLS_server_method()), &SSL_CTX_free};
  Owned<SSL_CTX> client{SSL_CTX_new(TLS_client_method()), &SSL_CTX_free};
};

}  // namespace baton::test

#endif  // BATON_TESTS_ADAPTERS_CREDENTIALS_H_
