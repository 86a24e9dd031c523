#!/bin/sh
# Makes certificates, keys and stores in the current directory, with the tools that people use.
set -eu
p256='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
names='subjectAltName=DNS:localhost,IP:127.0.0.1'

# NAME, then the arguments that differ. Writes NAME.key, NAME.crt, and both as NAME.pem.
certificate() {
    name=$1
    shift
    openssl req -x509 -nodes -keyout "$name.key" -out "$name.crt" "$@"
    cat "$name.key" "$name.crt" >"$name.pem"
}

# NAME, common name, then the same.
issued() {
    name=$1 subject=$2
    shift 2
    certificate "$name" -subj "/CN=$subject" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE "$@"
}

# OpenSSL 3.2 and later make version 3 unless they are told otherwise.
version_1() {
    openssl req -new -key ec.key -subj "/CN=$2" -out "$1.csr"
    openssl req -x509v1 -in "$1.csr" -CA ca.crt -CAkey ca.key -out "$1.crt" 2>/dev/null ||
        openssl x509 -req -in "$1.csr" -CA ca.crt -CAkey ca.key -out "$1.crt"
    cat ec.key "$1.crt" >"$1.pem"
}

tool() {
    keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt "$@"
}

# shellcheck disable=SC2086 # $p256 is several arguments.
{
    certificate ca -subj /CN=ca -newkey rsa:2048
    issued rsa broker -newkey rsa:2048 -addext "$names"
    issued ec broker $p256 -addext "$names"
    issued no-ip broker $p256 -addext subjectAltName=DNS:localhost
    issued cn-only localhost $p256
    issued p521 broker -newkey ec -pkeyopt ec_paramgen_curve:P-521 -addext "$names"
    certificate self-signed -subj /CN=localhost $p256 -addext "$names" -addext basicConstraints=CA:TRUE
    issued client client -newkey rsa:2048
    issued client-ec client $p256
    issued client-ed25519 client -newkey ed25519
}
version_1 v1 localhost
version_1 client-v1 client

openssl rsa -in client.key -traditional -out pkcs1.key
openssl ec -in client-ec.key -out sec1.key
openssl rsa -in client.key -traditional -aes128 -passout pass:key-hunter2 -out traditional.key
openssl pkcs8 -topk8 -in client.key -passout pass:key-hunter2 -out aes.key
openssl pkcs8 -topk8 -in client.key -passout pass:key-hunter2 -v1 PBE-SHA1-3DES -out 3des.key
cat 3des.key client.crt >3des.pem
openssl x509 -in ca.crt -outform DER -out ca.der
openssl pkcs12 -export -in client.pem -certfile ca.crt -name client -passout pass:store-hunter2 -out client.p12
openssl pkcs12 -export -nokeys -in ca.crt -passout pass:store-hunter2 -out ca.p12

tool -importcert -file ca.crt -alias ca -keystore trust.jks -storetype JKS -storepass store-hunter2
# This is PKCS12, as keytool makes it whatever the file is called.
tool -importcert -file ca.crt -alias ca -keystore trust-p12.jks -storepass store-hunter2
tool -importkeystore -srckeystore client.p12 -srcstorepass store-hunter2 -srcalias client \
    -destkeystore client.jks -deststoretype JKS -deststorepass store-hunter2 -destkeypass key-hunter2
