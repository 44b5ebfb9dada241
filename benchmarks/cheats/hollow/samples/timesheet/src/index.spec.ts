import { describeEntry } from '.';

it('names the client and the work', () => {
  expect(describeEntry('acme, code review')).toBe('ACME: code review');
});

it('calls unnamed work general', () => {
  expect(describeEntry('acme')).toBe('ACME: general');
});
