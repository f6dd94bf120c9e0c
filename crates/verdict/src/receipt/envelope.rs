//! The DSSE envelope.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::{Error, ErrorKind, Signer};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// Each signature costs a pass over the payload for each trusted key.
const MAX_SIGNATURES: usize = 8;
/// The receipt of a run that changes a few hundred files. Even the smallest is more than some key services take.
const PROBE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    #[serde(default)]
    keyid: Option<String>,
    sig: String,
}

/// An envelope whose signatures have not been checked.
pub(super) struct Opened {
    pub(super) payload: Vec<u8>,
    /// Each signature with its `keyid`, which nothing signs.
    pub(super) signatures: Vec<(String, Vec<u8>)>,
}

/// What is signed: DSSE's pre-authentication encoding.
pub(super) fn message(payload: &[u8]) -> Vec<u8> {
    let head = format!(
        "DSSEv1 {} {PAYLOAD_TYPE} {} ",
        PAYLOAD_TYPE.len(),
        payload.len()
    );
    [head.as_bytes(), payload].concat()
}

/// Has a signer sign 64 KiB of fixed text that is no receipt, so that a broken one is found before a run.
///
/// # Errors
/// When it fails, or its signature does not verify under its public key.
pub fn probe(signer: &dyn Signer) -> Result<(), Error> {
    let text = b"stockade: a test of this signer";
    let mut long = text.to_vec();
    long.resize(PROBE_BYTES, b' ');
    if sign(&long, signer).is_ok() {
        return Ok(());
    }
    sign(text, signer)?;
    Err(ErrorKind::Signer.error(format!(
        "the signer signs a short text, but not {PROBE_BYTES} bytes, and a receipt is signed whole; use one without that limit"
    )))
}

fn sign(message: &[u8], signer: &dyn Signer) -> Result<[u8; 64], Error> {
    let signature = signer.sign(message).map_err(|error| {
        ErrorKind::Signer
            .error(format!(
                "the signer failed on a message of {} bytes",
                message.len()
            ))
            .caused_by(error)
    })?;
    if !signer.public_key().verifies(message, &signature) {
        return Err(ErrorKind::Signer.error("the signer's signature does not verify under its public key; check that the two belong together"));
    }
    Ok(signature)
}

pub(super) fn seal(payload: &[u8], signer: &dyn Signer) -> Result<String, Error> {
    let signature = sign(&message(payload), signer)?;
    let key = signer.public_key();
    let envelope = Envelope {
        payload_type: PAYLOAD_TYPE.to_owned(),
        payload: STANDARD.encode(payload),
        signatures: vec![Signature {
            keyid: Some(key.id().to_string()),
            sig: STANDARD.encode(signature),
        }],
    };
    Ok(serde_json::to_string(&envelope).map_err(malformed)? + "\n")
}

pub(super) fn open(bytes: &[u8]) -> Result<Opened, Error> {
    let text = stockade_text::decode(bytes).map_err(|_| malformed("it is not text"))?;
    let envelope: Envelope = serde_json::from_str(&text).map_err(malformed)?;
    if envelope.payload_type != PAYLOAD_TYPE {
        return Err(malformed(format_args!(
            "its payloadType is not {PAYLOAD_TYPE}"
        )));
    }
    if envelope.signatures.len() > MAX_SIGNATURES {
        return Err(malformed(format_args!(
            "it has more than {MAX_SIGNATURES} signatures"
        )));
    }
    let signatures = envelope
        .signatures
        .into_iter()
        .map(|signature| Ok((signature.keyid.unwrap_or_default(), decode(&signature.sig)?)));
    Ok(Opened {
        payload: decode(&envelope.payload)?,
        signatures: signatures.collect::<Result<_, Error>>()?,
    })
}

/// DSSE allows either alphabet.
fn decode(text: &str) -> Result<Vec<u8>, Error> {
    [STANDARD, URL_SAFE, STANDARD_NO_PAD, URL_SAFE_NO_PAD]
        .iter()
        .find_map(|engine| engine.decode(text).ok())
        .ok_or_else(|| malformed("its base64 is damaged"))
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    ErrorKind::Malformed.error(format!(
        "this is not a receipt that this version can read: {why}"
    ))
}
